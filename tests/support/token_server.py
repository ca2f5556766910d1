"""An OAuth 2 token server on loopback, which issues signed JWTs for the client credentials grant."""

import base64
import json
import math
import time
from urllib.parse import parse_qsl, unquote_plus

from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import padding, rsa

from tests.support.http_server import LoopbackServer, QuietHandler

SECRET = "Zq7 open+sesame:ü%41"
SECRET_VARIABLE = "TEST_OAUTH_SECRET"
SCOPE = "kafka"


def base64url(data):
    return base64.urlsafe_b64encode(data).rstrip(b"=").decode()


class TokenServer(LoopbackServer):
    """Any client id is a user, and the scope becomes the token's audience."""

    def __init__(self, tls=None):
        self.lifetime_s = 3600
        self.reply = None
        """A status and a body to send in place of a token."""
        self.issued = []
        self._key = rsa.generate_private_key(65537, 2048)
        answer = self._answer

        class Handler(QuietHandler):
            def do_POST(self):
                form = dict(parse_qsl(self.rfile.read(int(self.headers["Content-Length"])).decode()))
                status, body = answer(self.headers["Authorization"], form)
                self.reply(status, body.encode())

        super().__init__(Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}/token"

    def kafka_settings(self, user):
        return {
            "security_protocol": "SASL_SSL",
            "sasl_mechanism": "OAUTHBEARER",
            "oauth_token_url": self.url,
            "oauth_client_id": user,
            "oauth_client_secret_env": SECRET_VARIABLE,
            "oauth_scope": SCOPE,
        }

    def key_set(self):
        """The public key, as a JSON Web Key Set."""
        modulus = base64url(self._key.public_key().public_numbers().n.to_bytes(256))
        return json.dumps({"keys": [{"kty": "RSA", "kid": "1", "alg": "RS256", "n": modulus, "e": "AQAB"}]})

    def _answer(self, authorization, form):
        if self.reply:
            return self.reply
        user, secret = map(unquote_plus, base64.b64decode(authorization.split()[1]).decode().split(":"))
        if secret != SECRET or form["grant_type"] != "client_credentials":
            return 401, json.dumps({"error": "invalid_client", "error_description": f"{secret} is wrong"})
        now = time.time()
        claims = {"sub": user, "aud": form["scope"], "iat": int(now), "exp": math.ceil(now + self.lifetime_s)}
        signed = ".".join(
            base64url(json.dumps(part).encode()) for part in ({"alg": "RS256", "kid": "1"}, claims)
        )
        token = f"{signed}.{base64url(self._key.sign(signed.encode(), padding.PKCS1v15(), hashes.SHA256()))}"
        self.issued.append(token)
        return 200, json.dumps({"access_token": token, "token_type": "Bearer", "expires_in": self.lifetime_s})
