"""What is kept off the machine: in the user's cache folder, or in an S3 bucket."""
