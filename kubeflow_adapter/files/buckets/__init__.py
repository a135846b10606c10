"""Buckets, on S3 and on Google Cloud Storage.

`cloud.py` says what little a cloud has to do, and `s3.py` and `gcs.py` do it. All else here is for both.
"""
