"""S3, by moto."""

import logging
from contextlib import contextmanager

import boto3
from moto.server import ThreadedMotoServer

SECRET = "dummy-secret-that-stays-at-home"


@contextmanager
def s3_server(address):
    """A client for a new server that has the bucket `team`, and the variables that lead to it."""
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = ThreadedMotoServer(address, 0, verbose=False)
    server.start()
    url = f"http://{address}:{server.get_host_and_port()[1]}"
    variables = {
        "AWS_ENDPOINT_URL": url,
        "AWS_ACCESS_KEY_ID": "dummy",
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_DEFAULT_REGION": "us-east-1",
    }
    keys = {"aws_access_key_id": "dummy", "aws_secret_access_key": SECRET}
    client = boto3.Session(**keys).client("s3", "us-east-1", endpoint_url=url)
    client.create_bucket(Bucket="team")
    try:
        yield client, variables
    finally:
        # moto's buckets belong to the process, and not to the server.
        for name in names(client):
            client.delete_object(Bucket="team", Key=name)
        client.delete_bucket(Bucket="team")
        server.stop()


def names(client):
    return [each["Key"] for each in client.list_objects_v2(Bucket="team").get("Contents", [])]
