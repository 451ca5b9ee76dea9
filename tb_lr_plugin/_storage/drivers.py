"""fsspec's drivers for buckets. Every failure becomes an OSError that says what to do."""

import contextlib
import re
from collections.abc import Iterator
from typing import Any

from tb_lr_plugin._storage.paths import bucket_kind

_LOGINS = {
    "s3": "Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE,",
    "gcs": "Run `gcloud auth application-default login`, or set GOOGLE_APPLICATION_CREDENTIALS,",
}
# A message may quote the URL, and "tokenizer" is a common name.
_REFUSAL = re.compile(r"credential|forbidden|unauthorized|anonymous caller|token(?!i[sz])", re.I)


def check_driver(url: str) -> None:
    """Raises ImportError if the driver for a URL is not installed."""
    import fsspec  # Most runs never touch a bucket.

    try:
        fsspec.get_filesystem_class(url.partition("://")[0])
    except (ImportError, ValueError) as error:
        extra = bucket_kind(url)
        advice = f"Run `pip install 'tb_lr_plugin[{extra}]'`." if extra else error
        raise ImportError(f"There is no driver for {url}. {advice}") from error


@contextlib.contextmanager
def driver_for(url: str, rights: str = "list, read, write and delete there") -> Iterator[Any]:
    """Gives the fsspec file system for a URL, and turns whatever it raises into an OSError.

    `rights` says, for the message of a refusal, what a login must be allowed to do.
    """
    import fsspec

    try:
        check_driver(url)
        yield fsspec.filesystem(url.partition("://")[0], use_listings_cache=False)
    except FileNotFoundError as error:
        raise FileNotFoundError(f"there is no such bucket or object as {url}") from error
    except Exception as error:
        said = f"{type(error).__name__}: {error}".rstrip(".")
        if isinstance(error, PermissionError) or _REFUSAL.search(said):
            login = _LOGINS.get(bucket_kind(url) or "", "Log in")
            advice = f"{login} as someone who may {rights}"
            raise PermissionError(f"access was refused at {url} ({said}). {advice}") from error
        raise OSError(f"{url} cannot be reached ({said})") from error
