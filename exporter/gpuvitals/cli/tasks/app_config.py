"""BOINC's app_config.xml, for as many tasks on a card as fit and as are worth running."""

from collections.abc import Iterator
from itertools import count
from pathlib import Path
from xml.etree import ElementTree

from gpuvitals.api.tasks import App, AppConfig, Tasks
from gpuvitals.model.errors import UserError
from gpuvitals.outputs.fits import run_at_once
from gpuvitals.platform.host_files import exists
from gpuvitals.platform.text_files import TextFile

_MAX_BYTES = 1 << 20


def gpu_usage(tasks: int) -> str:
    """The shortest share of a card with which BOINC runs exactly this many tasks on it."""
    scales = (10**digits for digits in count(2))
    scale = next(scale for scale in scales if scale // tasks * (tasks + 1) > scale)
    return str(scale // tasks / scale)


def _child(parent: ElementTree.Element, tag: str) -> ElementTree.Element:
    found = parent.find(tag)
    return ElementTree.SubElement(parent, tag) if found is None else found


def _set(root: ElementTree.Element, name: str, tasks: int) -> None:
    def named(tag: str, key: str) -> list[ElementTree.Element]:
        return [each for each in root.findall(tag) if each.findtext(key, "").strip() == name]

    if not named("app", "name"):
        _child(ElementTree.SubElement(root, "app"), "name").text = name
    for app in named("app", "name"):
        versions = _child(app, "gpu_versions")
        _child(versions, "gpu_usage").text = gpu_usage(tasks)
        cpu = _child(versions, "cpu_usage")  # BOINC ignores gpu_usage without it
        cpu.text = cpu.text or "1.0"
    for version in named("app_version", "app_name"):
        for share in version.findall("ngpus"):  # it overrides gpu_usage
            share.text = gpu_usage(tasks)


def _parse(file: Path) -> ElementTree.Element | None:
    with file.open("rb") as stream:
        saved = TextFile(stream, _MAX_BYTES)
        text = "".join(saved.blocks()).strip()
    if not text:
        return None
    parser = ElementTree.XMLParser(target=ElementTree.TreeBuilder(insert_comments=True))
    root = ElementTree.fromstring(text, parser)
    if root.tag != "app_config":
        raise UserError(f"it starts with <{root.tag}>, not <app_config>")
    return root


def _existing(file: Path | None) -> tuple[ElementTree.Element | None, str]:
    """The project's present settings, and a note on them."""
    caution = "Copy its other settings before you replace it."
    if file is None:
        return None, f"An existing app_config.xml was not read. {caution}"
    try:
        root = _parse(file) if file.is_file() else None
    except (OSError, UserError, ElementTree.ParseError) as error:
        cause = getattr(error, "strerror", None) or error
        return None, f"{file} cannot be read ({cause}). {caution}"
    return root, "" if root is None else "The other settings of your present file are kept."


def _file(document: Tasks, project: str) -> Path | None:
    """None if the data folder is unknown, or is a container's."""
    folders = (task.data_dir for task in document.tasks if task.project == project)
    folder = next(filter(None, folders), "")
    return Path(folder, "projects", project, "app_config.xml") if exists(folder) else None


def app_configs(document: Tasks, local: bool) -> Iterator[AppConfig]:
    """Each project's file, with the numbers that the daemon advises."""
    projects: dict[str, dict[str, App]] = {}
    for app in document.apps:
        if app.app_name_known and (app.run_at_once or 0) > 0:
            projects.setdefault(app.project, {})[app.app] = app
    for project, apps in sorted(projects.items()):
        file = _file(document, project) if local else None
        root, note = _existing(file)
        root, notes = ElementTree.Element("app_config") if root is None else root, []
        for name, app in sorted(apps.items()):
            _set(root, name, app.run_at_once or 1)
            notes.append(run_at_once(app))
        ElementTree.indent(root)
        xml = ElementTree.tostring(root, "unicode")
        yield AppConfig(project, xml, [*notes, *filter(None, [note])], str(file or ""))
