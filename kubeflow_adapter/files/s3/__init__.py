"""S3, and the stores that speak its protocol. boto3 is imported only when the first request is made."""
