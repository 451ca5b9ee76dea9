"""Handles local paths and URLs as text. Nothing here reads a file."""

import os
import posixpath
import re

_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+://")
# By scheme: the kind of bucket, which is also the name of our extra for it.
_BUCKETS = {"s3": "s3", "s3a": "s3", "gs": "gcs", "gcs": "gcs"}


def is_url(path: str) -> bool:
    """Returns whether a path begins with a scheme, such as "s3://"."""
    return _URL.match(path) is not None


def bucket_kind(path: str) -> str | None:
    """Returns "s3" or "gcs" for a bucket's URL, and None for a local path or any other URL."""
    scheme, separator, _ = path.partition("://")
    return _BUCKETS.get(scheme) if separator else None


def is_supported(path: str) -> bool:
    """Whether a path is on a disk, in S3 or in GCS, where we can write logs and checkpoints."""
    return not is_url(without_file_scheme(path)) or bucket_kind(path) is not None


def is_within_reach(path: str, log_dir: str) -> bool:
    """Whether a path lies on a disk, or in the same kind of bucket as a run's own folder."""
    return not is_url(path) or bucket_kind(path) == (bucket_kind(log_dir) or "")


def names_a_host(path: str) -> bool:
    """Whether a path is a URL or a network share, so that a look at it would make a connection."""
    return "://" in path or path.startswith(("//", "\\\\"))


def scheme(path: str) -> str:
    """Returns a URL's scheme, or "" for a local path. Paths with the same one share a `Storage`."""
    return path.partition("://")[0] if path[:1] != "/" and is_url(path) else ""


def portable(path: str) -> str | None:
    """Returns the path if it stays true when its log is moved, as a URL does, and else None."""
    return path if is_url(path) else None


def without_file_scheme(path: str) -> str:
    """Returns the local path of a file:// URL, as "C:/runs" of "file:///C:/runs". Others stay."""
    if not path.startswith("file://"):
        return path
    path = path.removeprefix("file://")
    return path[1:] if path.startswith("/") and os.path.splitdrive(path[1:])[0] else path


def normalized(path: str) -> str:
    """Returns the path made absolute, with "/" between its names and none at its end."""
    if is_url(path := without_file_scheme(path)):
        scheme, rest = path.split("://", 1)
        return f"{scheme}://{rest.rstrip('/')}"
    return os.path.abspath(os.path.expanduser(path)).replace(os.sep, "/")


def resolved(path: str) -> str:
    """Returns the path `normalized`, with symbolic links followed."""
    path = normalized(path)
    return path if is_url(path) else os.path.realpath(path).replace(os.sep, "/")


def child(folder: str, name: str) -> str:
    """Returns the path of a name within a folder."""
    return folder + name if folder.endswith("/") else f"{folder}/{name}"


def base_name(path: str) -> str:
    """Returns what follows a path's last "/"."""
    return path.rpartition("/")[2]


def parent(path: str) -> str:
    """Returns the folder that holds a path. The top of a disk or of a bucket is its own parent."""
    above = path.rpartition("/")[0]
    return path if above.endswith(":/") else above or "/"


def relative(path: str, folder: str) -> str | None:
    """Returns the path relative to a folder, or None if it is in another bucket or drive."""
    if is_url(path) or is_url(folder):
        here, there = folder.split("/", 3), path.split("/", 3)
        if here[:3] != there[:3]:
            return None
        return posixpath.relpath("/" + "".join(there[3:]), "/" + "".join(here[3:]))
    try:
        return os.path.relpath(path, folder).replace(os.sep, "/")
    except ValueError:
        return None


def joined(folder: str, path: str) -> str | None:
    """Returns where a relative path leads from a folder, or None if it leads out of the bucket."""
    if not is_url(folder):
        return os.path.normpath(os.path.join(folder, path)).replace(os.sep, "/")
    scheme, _, rest = folder.partition("://")
    bucket, _, key = rest.partition("/")
    key = posixpath.normpath(posixpath.join(key, path))
    return None if key.split("/")[0] in ("", ".", "..") else f"{scheme}://{bucket}/{key}"
