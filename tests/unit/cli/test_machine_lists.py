"""The tables have the columns and the spacing of the real sinfo and kubectl."""

import gzip

import pytest

from gpuvitals.cli.client import asks_many, remotes
from gpuvitals.cli.cluster.names import expand, fold
from gpuvitals.model.errors import UserError

THREE = ["gpu1", "gpu2", "gpu3"]
LISTS = {
    "names": "# rack 7\ngpu1\n\n  gpu2  # new\nGPU3\ngpu3\ngpu1:9847\n",
    "jsonpath": "gpu1 gpu2 gpu3",
    "commas": "gpu1, gpu2,gpu3\n",
    "sinfo -h -o %N": "gpu[1-2],gpu3\n",
    "sinfo": """\
PARTITION AVAIL  TIMELIMIT  NODES  STATE NODELIST
train*       up   infinite      2   idle gpu[1,3]
train*       up 1-00:00:00      1 drain* gpu2
empty        up   infinite      0    n/a\x20
""",
    "sinfo -N -l": """\
Sun Jan 03 01:50:00 2027
NODELIST   NODES PARTITION       STATE CPUS    S:C:T MEMORY TMP_DISK WEIGHT AVAIL_FE REASON
gpu1           1    train*        idle 1       1:1:1      1        0      1   (null) none
gpu1           1     debug        idle 1       1:1:1      1        0      1   (null) none
gpu2           1    train*     drained 1       1:1:1      1        0      1   (null) GPU 3 is gone
gpu3           1    train*        idle 1       1:1:1      1        0      1   (null) none
""",
    "sinfo -R": """\
REASON               USER      TIMESTAMP           NODELIST
gpuvitals: GPU 3 nee root      2027-01-03T01:50:00 gpu[1-2]
ticket #4711         root      2027-01-03T01:50:00 gpu3
""",
    "sinfo -O NodeList,StateLong": f"{'NODELIST':20}STATE\n{'gpu[1-3]':20}idle\n",
    "kubectl get nodes": """\
NAME   STATUS                     ROLES    AGE   VERSION
gpu1   Ready                      <none>   5d    v1.34.1
gpu2   Ready,SchedulingDisabled   <none>   5d\x20\x20\x20\x20
gpu3   NotReady                   worker   5d    v1.34.1
""",
    "kubectl get nodes -o name": "node/gpu1\nnode/gpu2\nnode/gpu3\n",
}
PODS = """\
NAME              READY   STATUS    RESTARTS     AGE   IP         NODE   NOMINATED NODE
gpuvitals-8xk2p   1/1     Running   2 (5m ago)   5d    10.4.0.7   gpu1   <none>
gpuvitals-q7m4c   1/1     Running   0            5d    fd00::7    gpu2   <none>
"""


def daemons(*urls, file=None):
    flags = dict.fromkeys(("url_ca_file", "url_cert_file", "url_key_file", "url_password_file"))
    return remotes(flags | {"url": urls, "url_file": file and str(file)})


def hosts(tmp_path, data):
    (tmp_path / "nodes").write_bytes(data if isinstance(data, bytes) else data.encode())
    return sorted(daemon.place[0] for daemon in daemons(file=tmp_path / "nodes"))


@pytest.mark.parametrize("name", LISTS)
def test_a_list_or_a_table_gives_each_machine_once(tmp_path, name):
    text = LISTS[name]
    saved = (
        text,
        text.replace("\n", "\r\n").encode("utf-16"),
        gzip.compress(text.encode("utf-8-sig")),
    )
    assert [hosts(tmp_path, each) for each in saved] == [THREE] * 3


def test_pods_are_asked_by_their_address(tmp_path):
    assert hosts(tmp_path, PODS) == ["10.4.0.7", "fd00::7"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "nodes: it lists no machine"),
        ("NAME   STATUS\n", "it lists no machine"),
        (LISTS["sinfo"].partition("\n")[2], "line 1 has several columns"),
        ("gpu1   Ready   worker", "line 1 has several columns"),
        (LISTS["sinfo"] + "train* up\n", "line 5 does not have the column NODELIST"),
        (f"{'NODELIST':20}\nalice,bob,carol,dave\n", "line 2 may lack machines"),
        (f"{'NODELIST':20}STATE\ngpu[001-002,004-012]idle\n", "line 2 may lack machines"),
        (PODS.replace("10.4.0.7", "<none>  "), "line 2 has no IP yet"),
        ("gpu1\ngpu[2-\n", "line 2: 'gpu\\[2-' is not a range"),
    ],
)
def test_a_list_that_is_unclear_is_refused(tmp_path, text, message):
    with pytest.raises(UserError, match=message):
        hosts(tmp_path, text)


@pytest.mark.parametrize(
    ("url", "wanted"),
    [
        ("gpu[008-010]", ["gpu008", "gpu009", "gpu010"]),
        ("r[1-2]n[1,3]:80", ["r1n1:80", "r1n3:80", "r2n1:80", "r2n3:80"]),
        ("https://me:a,b[1]@n[1-2]/x", ["https://me:a,b[1]@n1/x", "https://me:a,b[1]@n2/x"]),
        ("[::1]:9847", ["[::1]:9847"]),
        ("http://me:a,b@host/a,b", ["http://me:a,b@host/a,b"]),
    ],
)
def test_ranges(url, wanted):
    assert expand(url) == wanted
    assert asks_many({"url": (url,)}) == (len(wanted) > 1)


@pytest.mark.parametrize(
    "url", ["g[3-1]", "g[]", "g[a-c]", "g[1-2]!g1", ",", "g[1-999999999]", "a[1-999]b[1-999]"]
)
def test_a_bad_range_is_refused_without_its_password(url):
    with pytest.raises(UserError, match=r"not a range|at most 10,000") as refused:
        daemons(f"http://me:s3cret@{url}")
    assert "s3cret" not in str(refused.value)


def test_two_daemons_never_get_one_name():
    with pytest.raises(UserError, match="different ports"):
        daemons("gpu1", "http://gpu1")


def test_names_fold_into_a_range_that_url_takes():
    names = ["gpu017", *(f"gpu{number}" for number in range(203, 211))]
    assert fold(names) == "gpu[017,203-210]" and expand(fold(names)) == names
    odd = ["b1", "b01", "b02", "r1n1", "r1n2", "r2n1", "r2n2", "x9.lan", "x10.lan", "pc", "9" * 200]
    assert fold(odd).startswith("b[1,01-02],r[1-2]n[1-2],x[9-10].lan,")
    assert sorted(expand(fold(odd[:-1]))) == sorted(odd[:-1])
    assert fold(["a1", "a2", "[::1]:1", "x[1-9]\n"]) == "a[1-2],[::1]:1,x[1-9] "
