"""Makes any format's snippet work for a bucket, by downloading the checkpoints first.

A format's writer gets a stand-in for each URL, and need know nothing of buckets.
"""

import itertools
import re
import uuid
from collections.abc import Sequence

from tb_lr_plugin._checkpoints.formats.subject import literal

_DOWNLOAD = """\
import os
import tempfile

import fsspec

fetched = tempfile.mkdtemp()
urls = [
{urls}
]
for number, url in enumerate(urls):
    store, key = fsspec.core.url_to_fs(url, use_listings_cache=False)
    parent = key.rpartition("/")[0]
    # An object, a folder, or the objects of a TensorFlow prefix.
    parts = (key + ".index", key + ".data-")
    for name in store.find(key) or [n for n in store.ls(parent) if n.startswith(parts)]:
        if not name.endswith("/") and ".." not in name.split("/"):
            target = f"{{fetched}}/{{number}}{{name[len(parent):]}}"
            os.makedirs(os.path.dirname(target), exist_ok=True)
            store.get_file(name, target)
"""

_DOWNLOAD_SHARDS = """\
    if key.endswith(".json"):  # An index, whose shards lie beside it.
        listed = json.loads(store.cat_file(key))["weight_map"].values()
        for name in {n for one in listed for n in ([one] if isinstance(one, str) else one)}:
            name = os.path.basename(name)
            store.get_file(f"{parent}/{name}", f"{fetched}/{number}/{name}")
"""


class Fetch:
    """A helper that makes generated loading code first download checkpoints from cloud storage."""

    def __init__(self, paths: Sequence[str]) -> None:
        self._urls = list(dict.fromkeys(path for path in paths if "://" in path))
        # No log can hold it, so the only quotes before it are those that open a writer's literal.
        self._mark = uuid.uuid4().hex[:12]

    def local(self, path: str) -> str:
        """Returns a placeholder for the local path that a URL will be downloaded to.

        Any other path is returned as it is.
        """
        if path not in self._urls:
            return path
        return f"{self._mark}/{self._urls.index(path)}/{path.rpartition('/')[2]}"

    def added_to(self, lines: list[str]) -> list[str]:
        """Inserts the download code after the opening comments, and fills in the local paths."""
        if not self._urls:
            return lines
        header = list(itertools.takewhile(lambda line: line.startswith("#"), lines))
        urls = "\n".join(f"    {literal(url)}," for url in self._urls)
        download = _DOWNLOAD.format(urls=urls)
        if any(url.endswith((".index.json", ".weights.json")) for url in self._urls):
            download = f"import json\n{download}{_DOWNLOAD_SHARDS}"
        body = [re.sub(f"(['\"]){self._mark}", r"fetched + \1", line) for line in lines]
        return [*header, *download.split("\n"), *body[len(header) :]]

    def with_urls(self, message: str) -> str:
        """Returns a message with each placeholder for a download turned back into its URL."""
        for url in self._urls:
            message = message.replace(self.local(url), url)
        return message
