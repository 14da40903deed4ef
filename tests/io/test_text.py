"""Tables as people save them give the clean table's result, or a message with the cause."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import workbench as wb
from workbench.events.building import group_by_time

CLEAN = "event,sensor_id,amplitude\n1,2,3.5\n1,3,1400.25\n2,2,5\n2,3,7\n"


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        "\ufeff" + CLEAN.strip().upper(),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ", "),
        "# " + CLEAN.replace(",", "   ").replace("\n", " \n  "),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace("\n2,2", "\n  \n,,\n# paused\n2,2") + ",,\n\n",
        "Night run,,\nDate,2024,\n,,\n" + CLEAN,
        "sep=,\n" + CLEAN,
        CLEAN.replace("1400.25", '"1,400.25"').replace("3.5", "\uff13.\uff15"),
        CLEAN.replace(",", ";").replace(".", ",").replace("1400", "1.400"),
        CLEAN.replace("\n", ",2024-03-01 12:00:01\n").replace("2024-03-01 12:00:01", "time", 1),
        CLEAN.replace("amplitude\n", "Amplitude (ADC)\n-,,-\n").replace("sensor_id", "Sensor ID"),
        '"' + CLEAN.strip().replace(",", '","').replace("\n", '"\n"') + '"',
        CLEAN.replace(",2,", ",ch2,").replace(",3,", ",ch03,"),
        "remark,amplitude,sensor_id,event\nok,7,3,2\nok,3.5,2,1\n,1.40025e3,3.0,1\nok,5,2,2\n",
    ],
)
def test_spellings_of_one_long_table(text, content):
    events = wb.read_events(text(content))
    assert events.signals.values.tolist() == [[3.5, 1400.25], [5, 7]]
    assert events.detector.values.tolist() == [2, 3]
    assert "zero_suppressed" not in events.attrs


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (CLEAN.replace("3.5", "#DIV/0!"), "line 2: column amplitude holds '#DIV/0!'"),
        (CLEAN.replace("2,2,5", "\n#REF!,2,5"), "line 5: column event holds '#REF!'"),
        (CLEAN.replace("1400.25", '"1,400"'), "line 3.*thousands"),
        ("event;channel;value\n1;2;987\n1;3;1.234\n", "line 3.*thousands"),
        ("event,ch0,ch1\n1,2,3\n2,3,4\nTotal,5,7\n", "line 4 is a Total row"),
        (CLEAN.replace(",2,", ",A2,").replace(",3,", ",B2,"), "line 2: column sensor_id holds 'A2'"),
        (CLEAN + "3,2", "line 6 has 2 fields"),
        (CLEAN.replace("2,2,5", "2,,5"), "sensor_id must be whole numbers; data row 3"),
        (CLEAN + CLEAN, "line 6: column sensor_id holds 'sensor_id'"),
        ("event,channel,value\n", "no rows of numbers"),
        ("", "empty"),
        ("event,channel\n1,2\n", "no events were found"),
        ("time,channel,value\n1,2,3\n2,3,4\n", "`time_unit`"),
        ("event,channel,charge,adc\n1,2,3,4\n", "could each be the value"),
        ("ch0,ch1,ch1,ch3\n1,2,3,4\n", "two columns named ch1"),
        (CLEAN.encode("utf-16").decode("latin-1"), "UTF-16"),
    ],
)
def test_faults_name_the_file_and_the_cause(text, content, cause):
    with pytest.raises(wb.WorkbenchError, match=f"table.csv.*{cause}"):
        wb.read_events(text(content))


@pytest.mark.parametrize(
    "write",
    [
        lambda s: np.savetxt("run.txt", s),
        lambda s: np.savetxt("run.txt", s, "%6d", header="Night run"),
        lambda s: np.savetxt("run.txt", s, "%d", ",", header=",".join(f"SiPM_{n + 1}" for n in range(16))),
        lambda s: np.savetxt("run.txt", np.column_stack([np.arange(len(s)), s]), "%d"),
        lambda s: pd.DataFrame(s).to_csv("run.txt"),
        lambda s: pd.DataFrame(s.T).to_csv("run.txt"),
        lambda s: pd.DataFrame(s.T).add_prefix("event").rename_axis("channel").to_csv("run.txt"),
        lambda s: pd.DataFrame(s).to_csv("run.txt", index=False),
        lambda s: pd.DataFrame(s).add_prefix("ch").iloc[:, ::-1].assign(temp1=20).to_csv("run.txt"),
        lambda s: pd.DataFrame(s, columns=[f"{r}{c}" for r in "ABCD" for c in "1234"]).to_csv("run.txt"),
    ],
)
def test_spellings_of_one_wide_table(signals, write):
    write(signals)
    np.testing.assert_array_equal(wb.read_events("run.txt").signals, signals)


@pytest.mark.parametrize("separator", [" ", ","])
def test_a_very_long_line_for_each_channel(signals, separator):
    signals = np.tile(signals, (200, 1))[:, :4]
    np.savetxt("run.txt", signals.T, "%.1f", separator)
    np.testing.assert_array_equal(wb.read_events("run.txt").signals, signals)


def test_two_sets_of_channels_are_asked_about(signals):
    pd.DataFrame(signals).add_prefix("LG").join(pd.DataFrame(9 * signals).add_prefix("HG")).to_csv("run.csv")
    with pytest.raises(wb.WorkbenchError, match="several sets"):
        wb.read_events("run.csv")
    np.testing.assert_array_equal(wb.read_events("run.csv", columns={"signals": "HG*"}).signals, 9 * signals)


def test_missing_values_are_kept_and_reported(text, warnings_of):
    events = wb.read_events(text(CLEAN.replace("3.5", "")))
    assert np.isnan(events.signals[0, 0])
    assert "1 events have a missing" in warnings_of(events)


def test_hits_are_summed_and_absent_channels_are_marked(text):
    events = wb.read_events(text("event,channel,value\n7,1,1\n7,1,2\n9,4,5\n"))
    assert (events.signals.values.tolist(), events.zero_suppressed) == ([[3, 0], [0, 5]], 1)


def test_a_long_table_cut_between_lines_is_reported(text, warnings_of):
    rows = [f"{e},{c},1" for e in range(20) for c in (0, 1)]
    assert "cut short" in warnings_of(wb.read_events(text("\n".join(["event,channel,value", *rows[:-1]]))))


def test_boards_that_number_their_channels_alike_stay_apart(text):
    events = wb.read_events(text("event,board,channel,value\n0,0,3,1\n0,1,3,2\n"))
    assert (events.signals.values.tolist(), events.detector.values.tolist()) == ([[1, 2]], [3, 10_003])


def test_list_mode_events_of_several_modules_are_not_mixed(text):
    path = text("module,x,y,energy\n0,1,2,3\n7,4,5,6\n")
    with pytest.raises(wb.WorkbenchError, match="the modules 0, 7"):
        wb.read_events(path)
    assert wb.read_events(path, module=7).amplitude.values.tolist() == [6]


def test_event_ids_may_restart_with_each_beam(text):
    rows = [f"{x},0,{e},{c},{10 * x + e}" for x in (1, 2) for e in (0, 1) for c in (0, 1)]
    events = wb.read_events(text("\n".join(["x [cm],y [cm],event,channel,value", *rows])))
    assert events.signals.values[:, 0].tolist() == [10, 11, 20, 21]
    assert events.beam_x.values.tolist() == [10, 10, 20, 20]


def test_pasted_runs_are_not_summed(text):
    rows = [f"{e},{c},1" for _ in range(2) for e in range(5) for c in (0, 1)]
    assert wb.read_events(text("\n".join(["event,channel,value", *rows]))).signals.shape == (10, 2)
    by_channel = [f"{e},{c},1" for c in (0, 1) for e in range(5)]
    assert wb.read_events(text("\n".join(["event,channel,value", *by_channel]))).signals.shape == (5, 2)


def test_singles_are_grouped_by_time(text):
    path = text("time_ns,channel,energy\n1015,1,2\n1000,0,1\n1030,0,4\n")
    assert wb.read_events(path).signals.values.tolist() == [[1, 2], [4, 0]]
    assert wb.read_events(path, time_window=50).signals.values.tolist() == [[5, 2]]


@given(st.lists(st.integers(0, 300), max_size=60), st.integers(0, 40))
def test_time_windows_match_a_plain_loop(times, window):
    opened = []
    for time in sorted(times):
        if not opened or time - opened[-1] > window:
            opened.append(time)
    event, starts = group_by_time(np.array(times, np.int64), window)
    assert starts.tolist() == opened
    assert event.tolist() == [sum(start <= time for start in opened) - 1 for time in times]
