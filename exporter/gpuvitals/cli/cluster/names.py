"""Lists of machines: as ranges such as gpu[001-500], and as sinfo and kubectl print them."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

from gpuvitals.model.errors import UserError
from gpuvitals.model.text import clean

MAX_MACHINES = 10_000
TOO_MANY = f"at most {MAX_MACHINES:,} machines can be asked at once"

_LOGIN = re.compile(r"(?:\w+://)?(?:.*@)?", re.S)
_SEVERAL = re.compile(r"\[[^:]*?(?:\]|$)|^[^/]*,[^/]*$")  # an IPv6 address has brackets too
_RANGES = re.compile(r"(?:[\w.:/,-]|\[[0-9]{1,9}(?:[,-][0-9]{1,9})*\])+")
_PLAIN = re.compile(  # a name, divided at its last number
    r"(?=[\w.:/-]{1,300}\Z)(?!.*\d{19})(?P<start>.*\D|)(?P<number>\d+)(?P<end>\D*)", re.ASCII
)
_IP = re.compile(r"\[|[0-9.]+(?:[:/]|$)")
_COLUMNS = "NODELIST", "HOSTNAMES", "IP", "INTERNAL-IP", "NAME"  # the best first
_NO_NODES = "n/a", "0/0/0/0"  # sinfo's line for an empty partition ends like this
_CUT_AT = 20  # characters, in each column of `sinfo -O`


def _node_set(names: Iterable[str]) -> Any:
    from ClusterShell.NodeSet import RESOLVER_NOGROUP, NodeSet  # slow to import

    return NodeSet.fromlist(names, resolver=RESOLVER_NOGROUP)  # a group would run a command


def _split(url: str) -> tuple[str, str]:
    """The scheme and the login, which no message may show, and the rest."""
    rest = _LOGIN.sub("", url := url.strip(), count=1)
    return url.removesuffix(rest), rest


def names_several(url: str) -> bool:
    return bool(_SEVERAL.search(_split(url)[1]))


def _size(ranges: str) -> int:
    """Without expanding them."""

    def numbers(brackets: str) -> int:
        spans = (each.split("-") for each in brackets.split(","))
        return sum(abs(int(span[-1]) - int(span[0])) + 1 for span in spans)

    names = re.findall(r"(?:\[.*?\]|[^,])+", ranges)
    return sum(math.prod(map(numbers, re.findall(r"\[(.*?)\]", name))) for name in names)


def expand(url: str) -> list[str]:
    if not names_several(url):
        return [url]
    from ClusterShell.NodeSet import NodeSetParseError

    login, ranges = _split(url)
    wrong = UserError(f"{clean(ranges)!r} is not a range of machines such as gpu[001-016,020]")
    if not _RANGES.fullmatch(ranges := ranges.strip(",")):
        raise wrong
    if _size(ranges) > MAX_MACHINES:
        raise UserError(TOO_MANY)
    try:
        return [login + name for name in _node_set([ranges])]
    except NodeSetParseError as error:
        raise wrong from error


def fold(names: Collection[str]) -> str:
    """The shortest way to write them. `--url` takes it."""
    plain, others = defaultdict(list), set()
    for name in names:
        if found := _PLAIN.fullmatch(name):
            plain[found["start"], found["end"]].append(found["number"])
        else:
            others.add(clean(name))
    # ClusterShell reads a list of numbers many times faster than a list of names.
    lists = (f"{start}[{','.join(numbers)}]{end}" for (start, end), numbers in plain.items())
    return ",".join(filter(None, (str(_node_set(lists)), *sorted(others))))


def shown_names(addresses: Sequence[str], hostnames: Sequence[str]) -> list[str]:
    """A machine that was asked by its IP address is shown by its host name, if that is unique."""
    taken = Counter([*addresses, *hostnames, ""])
    return [
        host if taken[host] == 1 and _IP.match(address) else address
        for address, host in zip(addresses, hostnames, strict=True)
    ]


def _cell(header: str, line: str, title: str) -> str | None:
    """kubectl puts several spaces between columns, and one inside a cell. sinfo may put one."""
    for gap in r"\s{2,}|\t", r"\s+":
        titles, cells = re.split(gap, header), re.split(gap, line)
        if title in titles and len(cells) == len(titles):
            return cells[titles.index(title)]
    if title == titles[0]:
        return cells[0]
    if title == titles[-1] and len(cells) > len(titles):
        return cells[-1]
    return "" if cells[-1] in _NO_NODES else None


def _refuse_cut_names(text: str) -> None:
    """Machines would be lost without a word, or run into the next column."""
    column = None
    for number, line in enumerate(text.splitlines(), 1):
        if not column:
            column = re.search(r"(NODELIST {12}|HOSTNAMES {11})(?! )", line)
        elif re.fullmatch(rf"\S{{{_CUT_AT}}}", line[column.start() : column.end()]):
            raise UserError(
                f"line {number} may lack machines, since sinfo cuts a column at {_CUT_AT} "
                "characters: use `sinfo -o %N`"
            )


def _entry(word: str) -> str:
    is_ipv6 = re.fullmatch(r"[0-9a-f]*:[0-9a-f]*:[0-9a-f:]*", word)
    return f"[{word}]" if is_ipv6 else word.removeprefix("node/").rstrip(",")


def listed(text: str) -> Iterator[tuple[int, str]]:
    """Each name or range in a list or a table, with the number of its line."""
    _refuse_cut_names(text)
    stripped = enumerate(map(str.strip, text.splitlines()), 1)
    lines = [(number, line) for number, line in stripped if line and line[0] != "#"]
    for place, (_, header) in enumerate(lines[:2]):  # `sinfo --long` starts with the date
        if title := next((each for each in _COLUMNS if each in header.split()), None):
            for number, line in lines[place + 1 :]:
                if (cell := _cell(header, line, title)) is None:
                    raise UserError(f"line {number} does not have the column {title}")
                if cell == "<none>":  # as for a pod that has not started
                    raise UserError(f"line {number} has no {title} yet: wait, or remove the line")
                yield from [(number, _entry(cell))] * bool(cell)
            return
    for number, line in lines:
        words = re.split(r"\s", re.sub(r"\s+#.*", "", line))
        if "" in words or (words[1:] and lines[1:]):
            raise UserError(
                f"line {number} has several columns: keep the table's header, "
                "or give one name or range on each line"
            )
        yield from ((number, _entry(word)) for word in words)
