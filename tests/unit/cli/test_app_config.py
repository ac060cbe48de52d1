from xml.etree import ElementTree

import pytest
from msgspec.structs import replace

from gpuvitals.api.tasks import App, Tasks
from gpuvitals.cli.tasks.app_config import app_configs, gpu_usage
from gpuvitals.cli.tasks.tables import sections
from gpuvitals.outputs.documents import TaskDocuments
from tests.support import scenes

PRESENT = """<app_config>
  <!-- café -->
  <project_max_concurrent>6</project_max_concurrent>
  <app><name> a </name><max_concurrent>3</max_concurrent>
    <gpu_versions><gpu_usage>1</gpu_usage><cpu_usage>0.4</cpu_usage></gpu_versions></app>
  <app><name>other</name><gpu_versions><gpu_usage>0.2</gpu_usage></gpu_versions></app>
  <app_version><app_name>a</app_name><ngpus>1</ngpus><cmdline>-x</cmdline></app_version>
</app_config>
"""


def app(name, count, known=True, project="einstein"):
    fields = {"project": project, "app_name_known": known, "run_at_once": count}
    return App("A", "", "boinc", name, 1, 1, False, 1, 9, **fields)


def configs(apps, data_dir="", local=True):
    task = TaskDocuments(scenes.snapshot()).of(scenes.task())
    task = replace(task, project="einstein", data_dir=data_dir)
    return list(app_configs(Tasks([task], apps, None, True), local))


def test_the_share_gives_exactly_that_many_tasks():
    assert [gpu_usage(tasks) for tasks in (1, 2, 3, 4)] == ["1.0", "0.5", "0.33", "0.25"]
    for tasks in range(1, 400):
        assert tasks * float(gpu_usage(tasks)) <= 1 < (tasks + 1) * float(gpu_usage(tasks))


def test_the_file_has_the_daemons_advice_for_named_apps_only():
    (config,) = configs(
        [
            *(app("a<&>", count) for count in (2, None)),
            app("b", 1),
            app("program", 3, known=False),
            app("too large", None, project="other"),
        ]
    )
    assert config.project == "einstein"
    paths = ("name", "gpu_versions/gpu_usage", "gpu_versions/cpu_usage")
    found = [list(map(a.findtext, paths)) for a in ElementTree.fromstring(config.xml)]
    assert found == [["a<&>", "0.5", "1.0"], ["b", "1.0", "1.0"]]


@pytest.fixture
def merged(tmp_path):
    def merge(content, local=True):
        (file := tmp_path / "projects/einstein/app_config.xml").parent.mkdir(parents=True)
        file.write_bytes(content)
        (config,) = configs([app("a", 2)], str(tmp_path), local)
        assert file.read_bytes() == content
        return config

    return merge


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_the_present_files_other_settings_are_kept(merged, encoding):
    xml = merged(PRESENT.replace("\n", "\r\n").encode(encoding)).xml
    leaves = [(e.tag, e.text.strip()) for e in ElementTree.fromstring(xml).iter() if not len(e)]
    assert "<!-- caf" in xml and leaves == [
        *[("project_max_concurrent", "6"), ("name", "a"), ("max_concurrent", "3")],
        *[("gpu_usage", "0.5"), ("cpu_usage", "0.4"), ("name", "other"), ("gpu_usage", "0.2")],
        *[("app_name", "a"), ("ngpus", "0.5"), ("cmdline", "-x")],
    ]


@pytest.mark.parametrize(
    ("content", "local", "cause"),
    [
        (b"<app_config><app>", True, "line 1"),
        (b"<cc_config/>", True, "starts with <cc_config>"),
        (b" " * (2 << 20), True, "larger than"),
        (PRESENT.encode(), False, "was not read"),
    ],
    ids=["cut off", "another file", "huge", "another machine's"],
)
def test_a_file_that_was_not_merged_is_named(merged, content, local, cause):
    note = merged(content, local).notes[-1]
    assert cause in note and "Copy its other settings" in note


def test_the_full_path_is_given_only_if_this_machine_has_the_data_folder(tmp_path):
    def said(folder, local):
        found = configs([app("a", 2)], str(folder), local)
        document = Tasks([], [], None, True, app_configs=found)
        return " ".join(" ".join(sections(document, False, False)).split())

    file = tmp_path / "projects/einstein/app_config.xml"
    assert f"Save this as {file}, then" in said(tmp_path, True)
    for folder, local in (tmp_path, False), (tmp_path / "in a container", True), ("", True):
        text = said(folder, local)
        assert "Save this as projects/einstein/app_config.xml in BOINC's data folder" in text
        assert "Copy its other settings" in text
