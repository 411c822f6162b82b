import pytest

from smoothrl.core.timing import MILLISECOND_NS as MS
from smoothrl.core.timing import Timing, VirtualClock
from smoothrl.robot.actuation import Sent
from smoothrl.robot.pacing import DeadlinePacing, RobotPacing

TIMING = Timing(control_hz=10, budget=2, stride=2)


def sent_at(time_ns, slip_ns=0):
    return Sent(None, "remote", time_ns, lateness_ns=0, step_ns=0, real_ns=0, slip_ns=slip_ns)


def test_deadlines_count_from_the_last_wait_and_a_missed_step_puts_them_off():
    clock = VirtualClock()
    pacing = DeadlinePacing(clock, TIMING)
    clock.sleep_until(70 * MS)
    pacing.restart(0)
    assert pacing.deadline_ns(3) == 370 * MS
    pacing.after(0, sent_at(220 * MS, slip_ns=150 * MS))
    assert pacing.deadline_ns(1) == 320 * MS
    clock.sleep_until(900 * MS)
    pacing.restart(2)
    assert pacing.deadline_ns(3) == 1000 * MS
    assert pacing.started_ns == 70 * MS


@pytest.mark.parametrize(("step_ms", "next_ms"), [(104, 104), (1, 90)])
def test_a_robot_that_paces_itself_is_followed_unless_its_step_does_not_wait(step_ms, next_ms):
    clock = VirtualClock()
    collected = []
    pacing = RobotPacing(clock, TIMING, lambda: collected.append(clock.now_ns()))
    pacing.restart(0)
    clock.sleep_until(step_ms * MS)
    pacing.after(0, sent_at(0))
    assert pacing.deadline_ns(1) == next_ms * MS
    assert collected == [step_ms * MS]
