"""Secrets stay on the laptop. All keys here are made up, and joined from parts as they are used."""

import subprocess
import tarfile

import pytest

import spotrl
from spotrl.submit.packaging.files import Selection

PEM = "-----BEGIN RSA " + "PRIVATE KEY-----\nmade-up\n"
AWS_ID = "AKIA" + "MADEUP0123456789"


@pytest.fixture
def src(tmp_path):
    (tmp_path / ".git").mkdir()
    (tmp_path / "src").mkdir()
    return tmp_path / "src"


def write(folder, files):
    for name, content in files.items():
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, str) and content.startswith("-> "):
            path.symlink_to(content[3:])
        else:
            path.write_bytes(content if isinstance(content, bytes) else content.encode())


def kept(folder, files, of="source"):
    write(folder, files)
    return {path.relative_to(folder).as_posix() for path in Selection(folder, of).files}


def test_keys_are_known_by_name(src):
    secret = """.env prod.env prod.env.local id_rsa keys/id_ed25519_work server.pem SERVER.KEY
        credentials service-account.json me_accessKeys.csv conf/secrets.yaml a.p12 kaggle.json"""
    plain = {"env.py", "credentials.py", "secrets.py", "id_rsa.pub", "tokens.txt", "keys.json"}
    assert kept(src, dict.fromkeys([*secret.split(), *plain], "made-up")) == plain


@pytest.mark.parametrize(
    "content",
    [
        PEM,
        PEM.replace("\n", "\r\n").encode("utf-16"),
        '{"key": "' + PEM.replace("\n", "\\n") + '"}',
        f"KEY = '{AWS_ID}'",
        "aws_secret_" + "access_key = " + "made/UP0" * 5,
        "token: gh" + "p_" + "a1" * 18,
        "login('h" + "f_" + "Ab" * 17 + "')",
        "postgres://me:" + "madeup123@db.internal/prices",
        "x" * 2_000_000 + "\n" + PEM,
    ],
    ids=range(9),
)
def test_keys_are_known_by_content(src, content):
    assert kept(src, {"notes.txt": content, "env.py": ""}) == {"env.py"}


def test_code_that_only_speaks_of_keys_is_kept(src):
    code = """boto3.client("s3", aws_secret_access_key=os.environ["AWS_SECRET_ACCESS_KEY"])
    assert key.startswith("-----BEGIN PRIVATE KEY-----"), f"postgres://{user}:{password}@db/x"
    name = "task-0123456789012345678901234567890123456789012345678"
    """
    assert kept(src, {"env.py": code}) == {"env.py"}


def test_a_link_is_judged_by_what_it_leads_to(src):
    write(src.parent, {"outside.txt": "", "common/rules.py": ""})
    files = {"env.py": "", "id_rsa": "", "ignored.txt": "", ".aws/config": "", "pkg/a.py": ""}
    links = ["../outside.txt", "../common", "id_rsa", "ignored.txt", ".aws", "env.py", "pkg", "."]
    files |= {f"link{n}": f"-> {target}" for n, target in enumerate([*links, "nothing", "link9"])}
    files[".gitignore"] = "ignored.txt"
    assert kept(src, files) == {"env.py", "link5", "pkg/a.py", "link6/a.py"}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_every_gitignore_of_the_repository_counts(src, encoding):
    write(src.parent, {".gitignore": "*.log\r\n/src/data/\r\n!\r\n".encode(encoding)})
    files = dict.fromkeys(["a.log", "data/a", "pkg/data/a", "pkg/kept.log", "pkg/b", "b"], "")
    files["pkg/.gitignore"] = "!kept.log\nb\n!server.pem"
    assert kept(src, files | {"pkg/server.pem": ""}) == {"pkg/data/a", "pkg/kept.log", "b"}


@pytest.mark.parametrize(
    "lines",
    [
        "*\n!*/\n!*.py",
        "data/**\n!data/b.py",
        "data/*\n!data/in/",
        "data/\n!data/b.py",
        "**/in\n/a.*",
    ],
)
def test_it_agrees_with_git(src, lines):
    names = ["a.py", "a.txt", "data/b.py", "data/a.txt", "data/in/c.py", "in"]
    ours = kept(src, dict.fromkeys(names, "") | {".gitignore": lines})
    subprocess.run(["git", "init", "--quiet"], cwd=src, check=True)
    command = ["git", "ls-files", "--others", "--exclude-per-directory=.gitignore"]
    assert ours == set(subprocess.check_output(command, cwd=src, text=True).split()) - {
        ".gitignore"
    }


def test_a_folder_that_the_spec_names_is_taken_though_git_ignores_it(src):
    write(src.parent, {".gitignore": "src/"})
    assert kept(src, {"env.py": ""}) == {"env.py"}


def test_a_spotrlignore_takes_its_place_and_brings_files_back(src):
    write(src.parent, {"common/rules.py": "", "common/id_rsa": ""})
    files = dict.fromkeys(["weights.pt", "notes.md", "ca.pem", "id_rsa", ".rc", ".conf/a"], "")
    files |= {".conf/b": "", "common": "-> ../common", ".gitignore": "*.pt"}
    files[".spotrlignore"] = "*.md\n!*.pem\n!.rc\n!.conf/a\n!common"
    assert kept(src, files) == {"weights.pt", "ca.pem", ".rc", ".conf/a", "common/rules.py"}


def test_a_broad_line_brings_no_key_back(src):
    files = {"env.py": "", "aws.py": AWS_ID, "conf/id_rsa": "", "conf/a": "", ".ssh/b.py": ""}
    assert kept(src, files | {".spotrlignore": "*\n!*/\n!*.py\n!conf/*"}) == {"env.py", "conf/a"}


def test_a_line_that_would_match_nothing_is_refused(src):
    with pytest.raises(spotrl.RefusedError, match=r"spotrlignore, line 2: .* with /"):
        kept(src, {".spotrlignore": "# mine\nprivate\\notes.txt"})


def test_inputs_keep_what_git_ignores_and_links_lead_to_but_no_key(src):
    write(src.parent, {".gitignore": "*.csv", "2020.csv": "", "id_rsa": ""})
    files = {"a.csv": "", "b.csv": "-> ../2020.csv", "c": "-> ../id_rsa", "d": PEM}
    assert kept(src, files, "inputs") == {"a.csv", "b.csv"}


def test_a_spec_whose_own_code_would_be_left_out_is_refused(src):
    write(src, {"tank.py": f"KEY = '{AWS_ID}'"})
    spec = {"extends": "cartpole", "env": "tank:Tank", "source": str(src)}
    with pytest.raises(spotrl.RefusedError, match=r"env: tank\.py would be left out .* keys"):
        spotrl.validate(spec)


def test_a_submission_names_what_it_left_out_and_the_bucket_has_none_of_it(src, home):
    files = {"run.sh": "$SPOTRL_CHECKPOINT_DIR", "id_rsa": "", ".gitignore": "a.txt", "a.txt": ""}
    write(src, files | {"link": "-> ../.git"})
    with spotrl.connect() as client, pytest.warns(UserWarning, match="source: ") as caught:
        client.submit({"command": "true", "source": str(src)}).stop()
    assert [str(warning.message).partition(", as ")[2] for warning in caught] == [
        "listed in .gitignore: a.txt",
        "keys or credentials: id_rsa",
        "links that lead out of it: link/",
        "",
    ]
    (archive,) = home.glob("bucket/sources/*.tar.gz")
    with tarfile.open(archive) as tar:
        assert tar.getnames() == ["run.sh"]
