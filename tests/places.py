"""Data folders that a test can look into and change without the product."""

import nsynth_windowed as nw

from support import clips, contents

A, B, NOTES = "mine/w500_h500", "mine/w400_h400", "mine/notes"
RECORD = "mine/.config/version-1.0.0.json"


class OnDisk:
    def __init__(self, path):
        self.path, self.dir = path, str(path)

    def files(self):
        return {str(name): content for name, content in contents(self.path).items()}

    def put(self, name, content):
        (self.path / name).parent.mkdir(parents=True, exist_ok=True)
        self.delete(name)
        (self.path / name).write_bytes(content)

    def delete(self, name):
        (self.path / name).unlink(missing_ok=True)


class InBucket:
    def __init__(self, s3):
        self.s3, self.dir = s3, s3.new_url()

    def files(self):
        return {str(name): content for name, content in self.s3.contents(self.dir).items()}

    def put(self, name, content):
        self.s3.put(f"{self.dir}/{name}", content)

    def delete(self, name):
        key = f"{self.dir}/{name}".removeprefix("s3://bucket/")
        self.s3.client.delete_object(Bucket="bucket", Key=key)


class Team:
    """Builds the dataset `mine` from one of two sources, `old` and `new`."""

    def __init__(self, folder):
        self.folder = folder
        self.sources = {
            "old": clips(folder / "old audio", ["a.wav", "b.wav"], 2000),
            "new": clips(folder / "new audio", ["a.wav", "b.wav", "new.wav"], 2000),
        }

    def build(self, source, *names, **options):
        """Build into a data folder that is named after the source, and give its path."""
        options = {"source": self.sources[source], "data_dir": self.folder / source} | options
        for name in names:
            nw.build(name, **{"num_shards": 2} | options)
        return options["data_dir"]

    def push(self, source, there, *names, **options):
        data = self.build(source, *names)
        for name in names:
            nw.push(name, there.dir, data_dir=data, **options)


def audio_in(name, data_dir):
    """Which of the two sources a name serves."""
    ids = set(nw.windows(name, data_dir=data_dir, download=False)[:]["id"].tolist())
    return "new" if b"new.wav" in ids else "old"


def flipped(content):
    middle = len(content) // 2
    return content[:middle] + bytes([content[middle] ^ 1]) + content[middle + 1 :]
