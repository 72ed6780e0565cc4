"""What differs between the plan that runs and the one that is wanted, and what that costs."""
