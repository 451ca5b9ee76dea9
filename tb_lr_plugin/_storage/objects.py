"""Objects on s3:// and gs://, through fsspec. Every failure is an OSError that says what to do."""

import contextlib
import hashlib
import os
import posixpath
import re
import tempfile
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from tb_lr_plugin._format.records import Fingerprint

# By scheme: the kind of store, which is also the name of our extra for it.
_STORES = {"s3": "s3", "s3a": "s3", "gs": "gcs", "gcs": "gcs"}
_LOGINS = {
    "s3": "Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE,",
    "gcs": "Run `gcloud auth application-default login`, or set GOOGLE_APPLICATION_CREDENTIALS,",
}
# A message may quote the URL, and "tokenizer" is a common name.
_REFUSAL = re.compile(r"credential|forbidden|unauthorized|anonymous caller|token(?!i[sz])", re.I)
# The first two go by the content alone, and so mostly does an ETag: they survive a copy.
_CHECKSUMS = ("md5Hash", "crc32c", "ETag", "etag", "generation")
_BLOCK = 8 << 20


class Object(NamedTuple):
    size: int
    checksum: str


#: By name; None for a folder.
Listing = Mapping[str, Object | None]


def store_of(path: str) -> str | None:
    """Either "s3" or "gcs"; None for a local path and for any other URL."""
    scheme, separator, _ = path.partition("://")
    return _STORES.get(scheme) if separator else None


def join(folder: str, relative: str) -> str | None:
    """None if `relative` leads out of the bucket."""
    scheme, _, rest = folder.partition("://")
    bucket, _, key = rest.partition("/")
    key = posixpath.normpath(posixpath.join(key, relative))
    return None if key.split("/")[0] in ("", ".", "..") else f"{scheme}://{bucket}/{key}"


def check_driver(url: str) -> None:
    """Raises ImportError if it is not installed."""
    import fsspec

    try:
        fsspec.get_filesystem_class(url.partition("://")[0])
    except (ImportError, ValueError) as error:
        extra = store_of(url)
        advice = f"Run `pip install 'tb_lr_plugin[{extra}]'`." if extra else error
        raise ImportError(f"There is no driver for {url}. {advice}") from error


def said(error: Exception) -> str:
    return f"{type(error).__name__}: {error}".rstrip(".")


def refusal(url: str, error: Exception, rights: str) -> str | None:
    """If the error is a refused login: "was refused", why, and how to get these rights."""
    if not (isinstance(error, PermissionError) or _REFUSAL.search(said(error))):
        return None
    login = _LOGINS.get(store_of(url) or "", "Log in")
    return f"was refused ({said(error)}). {login} as someone who may {rights}"


def check_access(url: str) -> None:
    if listing(url):
        return
    # A login may be limited to one folder of a bucket, and then cannot ask about the bucket.
    with contextlib.suppress(PermissionError), _driver(url) as driver:
        driver.info("/".join(url.split("/")[:3]))


def listing(folder: str) -> Listing:
    """Empty if there is no such folder."""
    with contextlib.suppress(FileNotFoundError), _driver(folder) as driver:
        return _by_name(folder, driver.ls(folder, detail=True))
    return {}


def below(folder: str) -> dict[str, Object]:
    """At any depth, by the path within `folder`."""
    with _driver(folder) as driver:
        found = _by_name(folder, list(driver.find(folder, detail=True).values()))
    return {name: entry for name, entry in found.items() if entry}


def members(url: str, list_folder: Callable[[str], Listing] = listing) -> dict[str, Object]:
    """Of an object, a folder or a TensorFlow prefix, by what follows `url` in their names."""
    folder, _, name = url.rpartition("/")
    beside = list_folder(folder)
    if own := beside.get(name):
        return {"": own}
    if name in beside:
        return {f"/{path}": entry for path, entry in below(url).items()}
    return {
        other.removeprefix(name): entry
        for other, entry in beside.items()
        if entry and (other == f"{name}.index" or other.startswith(f"{name}.data-"))
    }


def take(url: str) -> Fingerprint:
    """Downloads nothing: the store's checksums make the stamp, and there is no SHA-256."""
    if not (found := members(url)):
        raise FileNotFoundError(f"there is no checkpoint at {url}")
    return Fingerprint({member: entry.size for member, entry in found.items()}, "", stamp(found))


def stamp(found: Mapping[str, Object]) -> str:
    facts = [tuple(entry) for _, entry in sorted(found.items())]
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:16]


def digest(url: str, sizes: Mapping[str, int]) -> str:
    """As `fingerprints.digest`. It downloads them."""
    hashed = hashlib.sha256()
    with _driver(url) as driver:
        for member, size in sorted(sizes.items()):
            for start in range(0, size, _BLOCK):
                hashed.update(
                    driver.cat_file(url + member, start=start, end=min(start + _BLOCK, size))
                )
    return hashed.hexdigest()


def read(url: str) -> bytes:
    with _driver(url) as driver:
        return bytes(driver.cat_file(url))


def write(url: str, data: bytes) -> None:
    with _driver(url) as driver:
        driver.pipe_file(url, data)


def copy(source: str, target: str) -> None:
    """One of them may be a local file. Within one store, the store does the copying."""
    if not store_of(target):
        os.makedirs(os.path.dirname(target), exist_ok=True)
        with _driver(source) as driver:
            driver.get_file(source, target)
    elif store_of(source) in (None, store_of(target)):
        with _driver(target) as driver:
            (driver.cp_file if store_of(source) else driver.put_file)(source, target)
    else:
        with tempfile.TemporaryDirectory() as folder:
            copy(source, os.path.join(folder, "object"))
            copy(os.path.join(folder, "object"), target)


def remove(url: str) -> None:
    """This one object. A driver's `rm` would take a `*` or a `[` in the name for a pattern."""
    with contextlib.suppress(FileNotFoundError), _driver(url) as driver:
        driver.rm_file(url)


def _by_name(folder: str, entries: list[dict[str, Any]]) -> dict[str, Object | None]:
    prefix = folder.partition("://")[2].rstrip("/") + "/"
    found: dict[str, Object | None] = {}
    for info in entries:
        name = info["name"].removeprefix(prefix).rstrip("/")
        if not info["name"].startswith(prefix) or not name:
            continue
        if info["type"] == "directory" or info["name"].endswith("/"):
            found.setdefault(name, None)
        else:
            checksum = next((info[key] for key in _CHECKSUMS if info.get(key)), "")
            found[name] = Object(int(info["size"]), str(checksum))
    return found


@contextlib.contextmanager
def _driver(url: str) -> Iterator[Any]:
    import fsspec  # Most runs never touch a bucket.

    try:
        check_driver(url)
        yield fsspec.filesystem(url.partition("://")[0], use_listings_cache=False)
    except FileNotFoundError as error:
        raise FileNotFoundError(f"there is no such bucket or object as {url}") from error
    except Exception as error:
        if refused := refusal(url, error, "list, read, write and delete there"):
            raise PermissionError(f"access to {url} {refused}") from error
        raise OSError(f"{url} cannot be reached ({said(error)})") from error
