import pytest

from nova_gpu.cli.simulate import SimulateTrace
from nova_gpu.errors import TraceError
from nova_gpu.packing.sizes import RequestSize
from nova_gpu.simulator import trace
from tests.doctor.rig import run
from tests.simulator.conftest import NODES, TASKS

SAVED = {
    "semicolons": lambda text: text.replace(",", ";"),
    "tabs": lambda text: text.replace(",", "\t"),
    "windows": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "classic mac": lambda text: text.replace("\n", "\r"),
    "title and gaps": lambda text: "Export of May,,\n\n" + text.replace("\n", "\n,,,\n"),
    "padding": lambda text: text.replace(",", " ,\u00a0"),
    "capitals": lambda text: text.upper().replace("_", " "),
    "camel case": lambda text: text.replace("_m", "M").replace("_g", "G"),
    "brands": lambda text: text.replace(",T4\n", ",Tesla T4\n").replace("|V", "|NVIDIA V"),
    "decimals": lambda text: text.replace("00,", "00.0,").replace(",2,", ",2.00,"),
    "two exports": lambda text: text.replace("\n", "\n" + text.partition("\n")[0] + "\n", 1),
    "quotes": lambda text: '"' + text.strip().replace(",", '","').replace("\n", '"\n"') + '"',
}


def test_a_trace_is_read(files):
    read = trace.read(*files())
    assert (read.gpus, read.hosts[0].cpus, read.hosts[2].cards[0].kind) == (14, 64000, "V100")
    assert read.tasks[1:3] == [
        RequestSize(6000, 12288, 1, 460, 1000, frozenset(["T4", "V100"])),
        RequestSize(8000, 30517),
    ]
    assert read.tasks[0].kinds == {"T4", "G2", "V100"}


@pytest.mark.parametrize("how", SAVED)
def test_it_is_the_same_however_it_was_saved(files, how):
    plain = trace.read(*files())
    assert trace.read(*files(SAVED[how](NODES), SAVED[how](TASKS))) == plain


@pytest.mark.parametrize(
    ("nodes", "tasks", "message"),
    [
        (TASKS, NODES, "nodes.csv has no column gpu;"),
        ("", TASKS, "has no column cpu_milli, memory_mib, gpu"),
        (NODES.partition("\n")[0], TASKS, "no rows below its header"),
        (NODES.replace("64000", "-1"), TASKS, "line 2: cpu_milli is '-1'"),
        (NODES.replace("64000", "64,000"), TASKS, "line 2: it has 6 cells"),
        (NODES, TASKS.replace("460", "0.46"), "line 3: gpu_milli is '0.46'"),
        (NODES, TASKS.replace("460", "1460"), "from 0 to 1000"),
        (NODES, TASKS.replace("460", "0"), "both or neither must be 0"),
        (NODES, TASKS + "t5,1", "line 7: memory_mib is ''"),
        (NODES, "cpu_milli,memory_mib,num_gpu,gpu_milli\n1,1,0,0", "asks for a GPU"),
        ("cpu_milli,memory_mib,gpu\n1,1,0", TASKS, "has a GPU"),
        (NODES.replace("64000", "1.500"), TASKS, "line 2: cpu_milli is '1.500', which may have"),
        (NODES, TASKS.replace("16384", '"16,384"'), "line 2: memory_mib is '16,384', which may"),
        (NODES.replace("262144", "2.62E+05"), TASKS, "line 2: memory_mib is '2.62E"),
        (NODES.replace("262144", "2.62144E+05"), TASKS, "line 2: memory_mib .* or exponent"),
        (NODES.replace("64000", "64\u202f000"), TASKS, "line 2: cpu_milli .* no separator"),
        (NODES + "Totals,192000,786432,14,", TASKS, "line 5: it looks like a total"),
        (NODES + "Total,9,9,9", TASKS, "line 5: it looks like a total"),
        (NODES + "sum,192000,786432,14,T4", TASKS, "line 5: it looks like a total"),
        (NODES + "Gesamt,192000,786432,14,", TASKS, "line 5: it looks like a total"),
        (NODES + "T4 Total,64000,262144,2,T4", TASKS, "line 5: it looks like a total"),
        (NODES + "Total (3 hosts),9,9,9,T4", TASKS, "line 5: it looks like a total"),
        (NODES + "Total of May,192000,786432,14,T4", TASKS, "line 5: it looks like a total"),
        (NODES + "Average,64000,262144,5,", TASKS, "line 5: it looks like a total"),
        (NODES, TASKS + "Summe,45000,130325,5,2680,", "line 7: it looks like a total"),
        (NODES + "Exported in May", TASKS, "line 5: it has no number .* a remark"),
        (NODES + "d;8000;8192;1;T4", TASKS, "line 5: .* separate its cells by ','"),
        (NODES.replace("_mib", "_gb"), TASKS, "no column memory_mib; .* line 1 has memory_gb"),
        (NODES, TASKS.replace("gpu_spec", "GPU type"), "line 3: the column GPU type names a model"),
        ("z,8000,8192,1,T4\n" + NODES, TASKS, "line 1: it is above the header"),
        (NODES.replace("T4", '"T4').replace("G2", 'G2"'), TASKS, "line 2: a quote"),
    ],
)
def test_a_bad_file_is_refused_with_the_place(files, nodes, tasks, message):
    with pytest.raises(TraceError, match=message):
        trace.read(*files(nodes, tasks))


@pytest.mark.parametrize(
    "name", ["sum", "#3", "```", "total-recall", "total segmentator", "jobs/total/3"]
)
def test_a_row_counts_whatever_its_name(files, name):
    plain = trace.read(*files())
    named = files(NODES.replace("\nb,", f"\n{name},"), TASKS.replace("t3", name))
    assert trace.read(*named) == plain


def test_a_host_as_large_as_all_the_others_is_no_total(files):
    assert trace.read(*files(NODES + "d,192000,786432,14,T4")).gpus == 28


@pytest.mark.parametrize("cells", [("12", "4090"), ("t4", "gpu")])
def test_a_column_may_have_a_models_name_by_chance(files, cells):
    tasks = "cpu_milli,memory_mib,num_gpu,gpu_milli,other\n1,1,1,500,{}\n1,1,1,1000,{}\n"
    read = trace.read(*files(NODES.replace("G2", "4090"), tasks.format(*cells)))
    assert len(read.tasks) == 2 and "no effect: other" in read.notes[0]


def test_a_file_that_is_not_utf_8_is_named(files):
    with pytest.raises(TraceError, match=r"nodes\.csv is not UTF-8"):
        trace.read(*files(encoding="utf-16"))


def test_models_may_be_joined_by_commas(files):
    plain = trace.read(*files())
    assert trace.read(*files(tasks=TASKS.replace("T4|V100", '"T4, V100"'))) == plain


def test_a_task_for_a_model_that_no_host_has_is_told_of(files):
    nodes, tasks = files(tasks=TASKS.replace("T4|V100", "H100"))
    options = ("--nodes", nodes, "--tasks", tasks, "--seeds", "42", "--policy", "default")
    assert "tasks.csv, line 3: it can never be placed" in run(SimulateTrace, *options)[2]


def test_clean_files_get_no_note(files):
    assert trace.read(*files()).notes == []


@pytest.mark.parametrize(
    ("nodes", "tasks", "note"),
    [
        ("May\n\n2027\n" + NODES, TASKS, "nodes.csv, line 1 (and 1 more like it): it is above"),
        (NODES.replace("sn", "rack"), TASKS, "line 1: these columns have no effect: rack;"),
        (NODES.replace("sn", ""), TASKS, "no effect: column 1;"),
        (NODES.replace(",G2", ","), TASKS, "nodes.csv, line 3: it has no model"),
        (NODES + "d,192000,786432,14,T4", TASKS, "line 5: it counts like any other row"),
        (NODES + "Max,96000,393216,8,T4", TASKS, "line 5: it counts like any other row"),
        (NODES, TASKS.replace("t3", "jobs/total/3"), "line 5: it counts like any other row"),
        (NODES.replace("\nb,", "\n# b,"), TASKS, "line 3: it counts like any other row, since a #"),
        (NODES, TASKS.replace("V100", "V10"), "tasks.csv, line 3: one of the models"),
        (NODES, TASKS.replace(",2,", ",9,"), "tasks.csv, line 5: it can never be placed"),
        (NODES, TASKS.replace("0,0,", "0,0,T4"), "line 4: its gpu_spec has no effect"),
    ],
)
def test_what_has_no_effect_or_is_in_doubt_is_told_of(files, nodes, tasks, note):
    (told,) = trace.read(*files(nodes, tasks)).notes
    assert note in told
