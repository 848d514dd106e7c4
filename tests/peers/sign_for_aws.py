"""Signs again, with AWS's own Python libraries, what Oncebox has signed. It contacts nothing.

Takes a JSON list of cases, and prints a JSON list with the `Authorization` header of each
request, or the URL in each MSK token.
"""

import base64
import json
import sys
from datetime import datetime
from unittest.mock import patch

from aws_msk_iam_sasl_signer import MSKAuthTokenProvider
from botocore.auth import S3SigV4Auth, SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import CredentialProvider, Credentials

# The HTTP client adds these after the signature, and botocore makes the rest itself.
LEFT_OUT = {"accept", "content-length", "host"}
MADE = {"authorization", "x-amz-date", "x-amz-security-token", "x-amz-content-sha256"}


class Fixed(CredentialProvider):
    def __init__(self, credentials):
        self.credentials = credentials

    def load(self):
        return self.credentials


def authorization(case, credentials):
    method, target, _ = case["line"].split(" ")
    sent = case["headers"]
    headers = {name: sent[name] for name in sent.keys() - LEFT_OUT - MADE}
    url = f"http://{sent['host']}{target}"
    request = AWSRequest(method, url, headers, case["body"].encode())
    signer = S3SigV4Auth if case["service"] == "s3" else SigV4Auth
    signer(credentials, case["service"], case["region"]).add_auth(request)
    return request.headers["Authorization"]


def msk_url(case, credentials):
    generate = MSKAuthTokenProvider.generate_auth_token_from_credentials_provider
    token, _ = generate(case["region"], Fixed(credentials))
    return base64.urlsafe_b64decode(token + "==").decode()


def sign(case):
    credentials = Credentials(case["id"], case["secret"], case["token"])
    time = datetime.strptime(case["time"], "%Y%m%dT%H%M%S%z")
    with patch("botocore.auth.get_current_datetime", return_value=time):
        return (authorization if "line" in case else msk_url)(case, credentials)


print(json.dumps([sign(case) for case in json.loads(sys.argv[1])]))
