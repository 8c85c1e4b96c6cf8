"""Where everything lives in the bucket. docs/architecture.md says who writes what."""

import hashlib
import re
from typing import Literal, get_args

JOBS = "jobs/"
RECEIPTS = "receipts/"
REQUESTS = "requests/"
SOURCES = "sources/"
INPUTS = "inputs/"
ACTIVE = "active/"
RUNS = "runs/"
AUDIT = "audit/"
SENDERS = "senders/"
PUBLISHED = "published/"
BUILDS = "builds/"
ADMITTED = "admitted.json"
FROZEN = "sources/frozen/"
CLAIMS = "sources/claims/"
CLEARING = "sources/clearing"
UNUSED = "_unused"  # In place of a run's name, in a request to delete what no run uses.

PUBLISHED_NAME = r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}"
POINTER = "current.json"
POINTER_FRESH_S = 1  # How long the function that serves it goes by what it has read.

SEARCH_MARK = "search-"  # A search holds no machine, so its marker takes no place in the queue.

IP = "ip.json"
READY = "ready.json"
HEARTBEAT = "heartbeat.json"
TERMINATION = "termination.json"
TOKEN = "token"
PORT = "port"
CHECKPOINT_MANIFEST = "checkpoint.json"
TRAINING_STATE = "training.safetensors"
PICKLED_TRAINING_STATE = "training.pkl"  # RLlib's, and any of formats 1 and 2.
LISTING = "files.json"
MODEL_MANIFEST = "model.json"
CARD = "card.json"
ONNX_MODEL = "model.onnx"
TEST_EPISODE = "episode.json"
NO_VIDEO = "note.txt"

RequestKind = Literal["stop", "resume", "export"]
REQUEST_KINDS: tuple[RequestKind, ...] = get_args(RequestKind)
# No record answers the others.
AnyRequestKind = RequestKind | Literal["delete", "restore", "publish", "unpublish"]


def receipt(upload: str) -> str:
    """The answer to a file in `jobs/` or `requests/`."""
    return f"{RECEIPTS}{upload.removeprefix(JOBS)}.json"


def frozen(key: str, etag: str) -> str:
    """Where the coordinator keeps its own copy of this version of a source or a warm start."""
    version = hashlib.sha256(f"{key} {etag}".encode()).hexdigest()[:16]
    origin = re.sub(r"[^\w.-]", "_", key, flags=re.ASCII)[-150:]
    return f"{FROZEN}{version}-{origin}"


def published(name: str) -> str:
    """Its pointer. The models that it has pointed to are in folders beside it."""
    return f"{PUBLISHED}{name}/{POINTER}"


def run_of(key: str) -> str:
    """The run named by a key under `runs/`, `requests/` or `active/`."""
    return key.split("/")[1]


def checkpoint_id(epoch: int, sequence: int) -> str:
    """Ids sort as text in the order in which they were made."""
    return f"{epoch:06}-{sequence:08}"


class RunKeys:
    def __init__(self, run: str) -> None:
        self.run = run
        self.root = root = f"{RUNS}{run}/"
        self.status = f"{root}status.json"
        self.spec = f"{root}spec.json"
        self.history = f"{root}history/"
        self.nodes = f"{root}nodes/"
        self.checkpoints = f"{root}checkpoints/"
        self.metrics = f"{root}metrics/"
        self.replay = f"{root}replay/"
        self.files = f"{root}files/"
        self.output = f"{root}output/"
        self.videos = f"{root}videos/"
        self.tensorboard = f"{root}tensorboard/"

    def boot(self, job: str, host: str, boot: str) -> str:
        return f"{self.nodes}{job}/{host}/{boot}/"

    def checkpoint(self, checkpoint: str) -> str:
        return f"{self.checkpoints}{checkpoint}/"

    def model(self, job: str) -> str:
        return f"{self.root}model/{job}/"

    def request(self, kind: AnyRequestKind) -> str:
        return f"{REQUESTS}{self.run}/{kind}"

    def marker(self, generation: int, of_search: bool = False) -> str:
        mark = SEARCH_MARK if of_search else ""
        return f"{ACTIVE}{self.run}/{mark}{generation}"
