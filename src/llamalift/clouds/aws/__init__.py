"""AWS EC2, through boto3."""
