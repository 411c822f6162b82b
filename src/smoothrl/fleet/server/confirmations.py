"""The operator's commands that agents have yet to confirm."""

from dataclasses import dataclass

from smoothrl.core.text import printable
from smoothrl.fleet.agent_state import AgentState
from smoothrl.records import signals
from smoothrl.records.events import Emit

_MAX_REFUSALS = 10  # that are told, so that the answer stays readable
_MAX_REFUSAL_CHARS = 500  # an agent's text is not trusted


@dataclass
class _Awaited:
    agent_ids: set[str]
    refusals: list[str]


class Confirmations:
    """A command gets one Ack, once every agent that it reached has answered or gone."""

    def __init__(self, emit: Emit) -> None:
        self._emit = emit
        self._awaited: dict[int, _Awaited] = {}

    def expect(self, command_id: int, agents: list[AgentState], refusals: list[str]) -> None:
        """`refusals` are those that are known already."""
        self._awaited[command_id] = _Awaited({agent.id for agent in agents}, refusals)
        self._acknowledge_if_complete(command_id)

    def add(self, command_id: int, agent: AgentState, refusal: str | None) -> None:
        awaited = self._awaited.get(command_id)
        if awaited is None or agent.id not in awaited.agent_ids:
            return
        awaited.agent_ids.remove(agent.id)
        if refusal:
            awaited.refusals.append(f"{agent.name}: {printable(refusal[:_MAX_REFUSAL_CHARS])}")
        self._acknowledge_if_complete(command_id)

    def give_up_on(self, agent: AgentState, refusal: str | None) -> None:
        for command_id in list(self._awaited):
            self.add(command_id, agent, refusal)

    def _acknowledge_if_complete(self, command_id: int) -> None:
        if self._awaited[command_id].agent_ids:
            return
        refusals = self._awaited.pop(command_id).refusals
        self._emit(signals.Ack(command_id, "; ".join(refusals[:_MAX_REFUSALS]) or None))
