"""What each command does. A workflow returns data and prints nothing."""
