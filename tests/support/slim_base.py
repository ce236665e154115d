"""`small_base` cut down to its Python, with no shell: a push of it takes a tenth of the time."""

from tests.support import images

_CUT = r'''
import glob, os, re, shutil, subprocess, sysconfig

standard = sysconfig.get_path("stdlib")
unused = """test unittest asyncio distutils lib2to3 pydoc_data multiprocessing xml xmlrpc sqlite3 curses dbm venv
    wsgiref turtle* pydoc* doctest* _pydecimal* cp[0-35-9]* mac_* iso8859_* config-* _codecs_* _test* _ssl* _hashlib*
    _sqlite3* _curses* _dbm* _decimal* nis* readline* *.opt-?.pyc""".split()
shutil.copytree(standard, "/slim" + standard, ignore=shutil.ignore_patterns(*unused))
shutil.copytree("SITE", "/slimSITE")
programs = ["/usr/bin/python3", *glob.glob(f"/slim{standard}/lib-dynload/*.so")]
needed = re.findall(r"\s(/\S+) \(0x", subprocess.check_output(["ldd", *programs], text=True))
for path in {*needed, "/usr/bin/python3", "/etc/passwd", "/etc/group", "/etc/debian_version"}:
    os.makedirs("/slim" + os.path.dirname(path), exist_ok=True)
    shutil.copy(path, "/slim" + path)
os.mkdir("/slim/tmp")
os.chmod("/slim/tmp", 0o1777)
'''.replace("SITE", images.SITE)


def build(engine, small_base):
    """Its name. Remove it afterwards."""
    dockerfile = f"""\
        FROM {small_base} AS whole
        COPY cut.py /cut.py
        RUN ["python3", "/cut.py"]
        FROM scratch
        COPY --from=whole /slim/ /
        ENV PATH=/usr/bin
        """
    return images.build(engine, dockerfile, {"cut.py": _CUT})
