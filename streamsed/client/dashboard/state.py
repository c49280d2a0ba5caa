"""What the dashboard knows, built up from messages."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field

from streamsed.messages import Incident, Message, Offset, Onset, Overview, Scores, Status

QUIET_S = 3.0

_HISTORY_SLICES = 400
_RECENT_EVENTS = 100
_MAX_SOURCES = 2048


@dataclass
class SourceView:
    name: str
    endpoint: str
    run: str
    status_at: float
    scores_at: float
    status: Status | None = None
    slices: deque[Scores] = field(default_factory=lambda: deque(maxlen=_HISTORY_SLICES))
    active: dict[str, Onset] = field(default_factory=dict)

    @property
    def position(self) -> float:
        return max(
            self.status.position if self.status else 0.0,
            self.slices[-1].position if self.slices else 0.0,
        )

    @property
    def thresholds(self) -> dict[str, float]:
        return self.status.labels if self.status else {}

    @property
    def urgent(self) -> list[str]:
        return self.status.urgent if self.status else []

    def warning(self, now: float) -> str:
        """Why nothing can be heard, or nothing if all is well."""
        if self.status and self.status.state == "ended":
            return (
                "Not hearing anything: the daemon or its input has ended."
                if self.status.live
                else ""
            )
        if now - self.status_at > QUIET_S:
            return (
                f"The daemon has been quiet for {now - self.status_at:.0f} s. Is it still running?"
            )
        if self.status and self.status.detail:
            return f"Not hearing anything: {self.status.detail}"
        if (
            self.status
            and self.status.paused
            and self.status.paused.keys() >= self.thresholds.keys()
        ):
            return "Not hearing anything: every label is switched off, or outside its hours."
        if now - self.scores_at > QUIET_S:
            return f"No audio for {now - self.scores_at:.0f} s."
        return ""


class DashboardState:
    """Times are those of `time.monotonic`."""

    def __init__(self, endpoints: Sequence[str]) -> None:
        self.endpoints = endpoints
        self.sources: dict[tuple[str, str], SourceView] = {}
        self.recent: deque[Offset] = deque(maxlen=_RECENT_EVENTS)
        self.notice = ""
        self.overviews: dict[str, Overview] = {}  # by endpoint

    @property
    def unheard_endpoints(self) -> list[str]:
        heard = {endpoint for endpoint, _ in self.sources} | self.overviews.keys()
        return [endpoint for endpoint in self.endpoints if endpoint not in heard]

    @property
    def incidents(self) -> list[Incident]:
        return [each for overview in self.overviews.values() for each in overview.incidents]

    @property
    def problems(self) -> list[str]:
        return [each for overview in self.overviews.values() for each in overview.problems]

    def update(self, endpoint: str, message: Message, now: float) -> None:
        key = endpoint, message.source
        if isinstance(message, Overview):
            self.overviews[endpoint] = message
        if isinstance(message, Incident | Overview):
            return
        if isinstance(message, Offset):
            self.recent.appendleft(message)
            if key in self.sources:
                self.sources[key].active.pop(message.id, None)
            return
        if key not in self.sources or self.sources[key].run != message.run:
            self._forget_other_runs(endpoint, message.run)
            if len(self.sources) >= _MAX_SOURCES:
                return
            self.sources[key] = SourceView(message.source, endpoint, message.run, now, now)
        view = self.sources[key]
        if isinstance(message, Status):
            view.status, view.status_at = message, now
        elif isinstance(message, Scores):
            view.slices.append(message)
            view.scores_at = now
        else:
            view.active[message.id] = message

    def _forget_other_runs(self, endpoint: str, run: str) -> None:
        """A restarted daemon may have other sources."""
        self.sources = {
            key: view
            for key, view in self.sources.items()
            if view.endpoint != endpoint or view.run == run
        }
