"""What a disk may hold after a power cut, given the trace of tests/faults/trace.c."""

import io
import itertools

SECTOR = 512


def events(trace):
    """Each line's words and data, and where the trace ends after it."""
    stream = io.BytesIO(trace)
    while line := stream.readline():
        words = line.decode().split()
        data = stream.read(int(words[3])) if words[0] == "write" else b""
        yield words, data, stream.tell()


class File:
    def __init__(self, content=b""):
        self.synced = bytearray(content)
        self.pending = []  # (offset, bytes), or (size, None) to truncate

    def after(self, changes):
        content = bytearray(self.synced)
        for offset, data in changes:
            content.extend(bytes(max(offset - len(content), 0)))
            if data is None:
                del content[offset:]
            else:
                content[offset : offset + len(data)] = data
        return content

    def sync(self):
        self.synced, self.pending = self.after(self.pending), []

    def pieces(self, rng):
        """What is pending, cut at a few sectors and at one byte inside a sector."""
        for offset, data in self.pending:
            if data is None:
                yield offset, data
                continue
            cuts = {0, len(data), rng.randrange(len(data) + 1)}
            edges = range(-offset % SECTOR, len(data), SECTOR)
            cuts.update(rng.sample(edges, min(len(edges), 3)))
            ordered = sorted(cuts)
            for start, end in itertools.pairwise(ordered):
                yield offset + start, data[start:end]


class Disk:
    """One directory. A name is durable only once the directory is synced."""

    def __init__(self, folder):
        self.inodes = {path.stat().st_ino: File(path.read_bytes()) for path in folder.iterdir()}
        self.synced = {path.name: self.inodes[path.stat().st_ino] for path in folder.iterdir()}
        self.names = dict(self.synced)
        self.pending = []  # each is one step: names to files, or to None
        self.inode = folder.stat().st_ino

    def link(self, step):
        self.pending.append(step)
        self.names = self.linked(self.names, [step])

    @staticmethod
    def linked(names, steps):
        for step in steps:
            names = {name: file for name, file in {**names, **step}.items() if file}
        return names

    def apply(self, words, data):
        match words:
            case "create", _, name if name in self.names:
                self.names[name].pending.append((0, None))
            case "create", inode, name:
                self.inodes[int(inode)] = File()
                self.link({name: self.inodes[int(inode)]})
            case "rename", source, target:
                self.link({source: None, target: self.names[source]})
            case "remove", name:
                self.link({name: None})
            case "write", inode, offset, _:
                self.inodes[int(inode)].pending.append((int(offset), data))
            case "truncate", inode, size:
                self.inodes[int(inode)].pending.append((int(size), None))
            case "sync", inode if int(inode) == self.inode:
                self.synced, self.pending = self.names, []
            case "sync", inode:
                self.inodes[int(inode)].sync()

    def cut_power(self, folder, rng, kept_share):
        """Fills the folder with all that was synced, and that share of the rest."""

        def kept(changes):
            return [change for change in changes if rng.random() < kept_share]

        folder.mkdir()
        for name, file in self.linked(self.synced, kept(self.pending)).items():
            (folder / name).write_bytes(file.after(kept(file.pieces(rng))))
