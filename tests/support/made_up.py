"""Credentials that open nothing. They are put together here, so that no scanner takes this repository for a leak."""

import base64
import random
import string

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec


def letters(count, seed=0):
    return "".join(random.Random(seed).choices(string.ascii_letters + string.digits, k=count))


def private_key(encoding=serialization.Encoding.PEM):
    key = ec.generate_private_key(ec.SECP256R1())
    return key.private_bytes(encoding, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())


def encoded(text):
    return base64.b64encode(text.encode()).decode()


VALUE = "made-up-" + letters(22, seed=1)
PASSWORD = letters(14, seed=2)
GITHUB = "ghp_" + letters(36, seed=3)
HUGGING_FACE = "hf_" + letters(34, seed=4)
