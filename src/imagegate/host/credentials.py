"""Recognising credentials by their content. A file's name only says how strictly its text is read."""

import base64
import re
from collections.abc import Iterator
from dataclasses import dataclass

PRIVATE_KEY = "a private key"
URL_LOGIN = "a password in a URL"
# No credential that is recognised here is longer.
LONGEST = 16_000

# Where tools keep logins. Whatever stands in a password's place there is taken for one.
_LOGIN_FILE = re.compile(
    r"(?:^|/)(?:[._]netrc|\.git/(?:modules/.+/)?config|\.gitconfig|\.git-credentials|\.?git/credentials|pip\.(?:conf|ini)"
    r"|\.pypirc|\.npmrc|\.condarc|uv\.toml|(?:pypoetry|composer)/auth\.\w+|\.docker/config\.json|\.dockercfg"
    r"|containers/auth\.json|\.aws/(?:credentials|config)|\.kube/config|apt/auth\.conf(?:\.d/[^/]+)?"
    r"|\.cargo/credentials(?:\.toml)?|\.m2/settings\.xml|\.yarnrc\.yml|gh/hosts\.yml|\.pgpass|\.my\.cnf)$"
)
# A shell's or a template's variable, or something left out.
_VARIABLE = re.compile(r"^\\?[$`<\[]|\$[{(]|\{\w*\}|\{\{|^%(?:s$|\(|\w+%$)|^\*+$|\.\.\.|^['\"]*$")
_SAMPLE = re.compile(
    r"(?i)(?:(?:my|your|the|some|a|test|dummy|fake|api|access|auth|proxy|user|db)[-_]?)*"
    r"(?:pass(?:word|wd)?|pwd?|secret|token|key|changeme|redacted|placeholder|example|x+)(?:[-_]?here)?\d?"
)
_SAMPLE_TOKEN = re.compile(r"(?i:example|x{6})|(.)\1{11}")
_SHORTEST_PASSWORD = 6
# Sixteen letters and digits in a row, of both kinds, are no word, number or name.
_RANDOM = r"[\w-]{0,20}?(?=[A-Za-z]{0,15}\d)(?=\d{0,15}[A-Za-z])[A-Za-z0-9]{16}[\w+/=-]{0,200}"
# Between the lines of a key: white space, or a line end as JSON and source code write it.
_GAP = r"""(?:[\s"',]|\\+[nr])"""


@dataclass(frozen=True)
class Credential:
    """A token, key or password, and where it stands in a text."""

    kind: str
    value: str
    span: tuple[int, int]


@dataclass(frozen=True)
class _Format:
    kind: str
    # Its first group is the secret part.
    pattern: str
    only_in_login_files: bool = False


def _token(kind: str, prefix: str, rest: str) -> _Format:
    # A pattern that starts with a literal is searched for many times faster, so the word's start is tested after it.
    return _Format(kind, rf"({prefix}(?:(?<![A-Za-z0-9]{prefix})|(?<=\\n{prefix})){rest})(?![A-Za-z0-9_])")


_TOKENS = (
    _token("a GitHub token", "gh", r"[pousr]_[A-Za-z0-9]{36,251}"),
    _token("a GitHub token", "github_pat_", r"\w{60,244}"),
    _token("a GitLab token", "gl", r"(?:pat|dt|rt|cbt|ptt)-[\w-]{20,250}"),
    _token("a Hugging Face token", "hf_", r"[A-Za-z0-9]{34,40}"),
    _token("a PyPI token", "pypi-AgE", r"[\w-]{50,1000}"),
    _token("an npm token", "npm_", r"[A-Za-z0-9]{36}"),
    _token("a Docker Hub token", "dckr_", r"[po]at_[\w-]{27,64}"),
    _token("an NVIDIA API key", "nvapi-", r"[\w-]{60,100}"),
    _token("a Slack token", "xox", r"[abpr]-\d{10,13}-[A-Za-z0-9-]{24,200}"),
    _token("an API key", "sk-", r"(?:(?:ant-\w+|proj|svcacct)-[\w-]{40,250}|[A-Za-z0-9]{48})"),
    _Format("a Google refresh token", r"""refresh_token["']?[ \t]*[=:][ \t]*["']?(1//[\w-]{40,250})"""),
    *(
        _Format("an AWS secret key", rf"""{name}["']?[ \t]*[=: ][ \t]*["']?([A-Za-z0-9/+]{{40}})(?![\w/+])""")
        for name in ("secret_access_key", "SECRET_ACCESS_KEY")
    ),
    *(
        _Format("a password or token", rf"""{name}=["']?({_RANDOM})(?![\w+/=.(-])""")
        for name in ("PASSWORD", "TOKEN", "SECRET", "SECRET_KEY", "API_KEY")
    ),
)
_KEY = _Format(
    PRIVATE_KEY,
    rf"-----BEGIN [A-Z ]{{0,20}}PRIVATE KEY(?: BLOCK)?-----{_GAP}{{0,200}}"
    rf"(?:[A-Za-z-]+: [^\n\\]{{1,100}}{_GAP}{{1,200}}){{0,4}}"
    rf"([A-Za-z0-9+/]{{40}}(?:[A-Za-z0-9+/=]|{_GAP}){{20,{LONGEST - 2000}}})",
)
_DOCKER_LOGIN = _Format("a registry login", r'"auth\\?"\s{0,9}:\s{0,9}\\?"([A-Za-z0-9+/]{4,8000}={0,2})\\?"')
_URL = _Format(URL_LOGIN, r"""://[^\s/:@"'<>]{0,200}:([^\s/@"'<>]{1,4000})@[\w\[]""")
_PASSWORDS = (
    _URL,
    _Format(
        "a netrc password",
        r"machine\s+\S{1,255}(?:\s|\\n)+login\s+\S{1,255}(?:\s|\\n)+password\s+\"?([^\s'\"\\]{1,4000})",
    ),
    _Format("a netrc password", r"(?m)^[^#\n]*?(?<!\S)password[ \t]+\"?([^\s=:\"][^\s\"]{0,4000})", True),
    _Format("a token in a URL", r"://(?=[\w-]*\d)([\w-]{20,4000}):?@", True),
    _Format("a password or token", r"<password>([^<\s]{1,4000})</password>", True),
    _Format("a password or token", r"(?m)^[\w.*-]{1,255}:[\d*]{1,5}(?::[^\s:]{1,255}){2}:(\S{1,4000})", True),
    _Format("a token in a URL", r"/t/([\w-]{20,200})/", True),
    _Format(
        "an Authorization header", r"(?i)authorization: *(?:basic|bearer|token) +([^\s\"']{1,8000})", True
    ),
    _Format(
        "a password or token",
        r"(?im)^(?![ \t]*[#;])[^\n]{0,300}?(?:password|token|_auth|client-key-data)"
        r"\"?[ \t]*[=:][ \t]*[\"']?([^\s\"',]{1,8000})",
        True,
    ),
)


def is_login_file(path: str) -> bool:
    """Returns whether a well-known tool keeps its logins in a file of this name."""
    return bool(_LOGIN_FILE.search(path))


def find_credentials(text: str, in_login_file: bool = False) -> Iterator[Credential]:
    """Yields each token, private key and password in the text, but no variable or sample that stands for one."""
    taken: set[int] = set()
    for form in (*_TOKENS, _KEY, _DOCKER_LOGIN, *_PASSWORDS):
        applies = in_login_file or not form.only_in_login_files
        for match in re.finditer(form.pattern, text, re.ASCII) if applies else ():
            if match.start(1) not in taken and _is_real(form, match, in_login_file):
                taken.add(match.start(1))
                value = re.sub(_GAP, "", match[1]) if form is _KEY else match[1]
                yield Credential(form.kind, value, match.span(1))


def docker_password(auth: str) -> str:
    """Returns the password in an `auth` of Docker's config.json, or "" if it is no USER:PASSWORD in base64."""
    try:
        return base64.b64decode(auth).decode().partition(":")[2]
    except ValueError:
        return ""


def _is_real(form: _Format, match: re.Match[str], in_login_file: bool) -> bool:
    if form is _KEY:
        return len(set(match[1][:64])) > 8
    if form in _TOKENS:
        # A long name in source code, such as hf_ and thirty letters, is all in one case.
        body = match[1][4:]
        return not _SAMPLE_TOKEN.search(match[1]) and not (body.isalpha() and body.islower())
    password = docker_password(match[1]) if form is _DOCKER_LOGIN else match[1]
    if _VARIABLE.search(password):
        return False
    is_users_name = form is _URL and match[0].startswith(f"://{password}:")
    is_sample = len(password) < _SHORTEST_PASSWORD or _SAMPLE.fullmatch(password) or is_users_name
    return in_login_file or not is_sample
