"""The trigger that follows a check's pod."""

import asyncio
from collections.abc import AsyncIterator
from datetime import UTC, datetime
from typing import Any

from airflow.providers.cncf.kubernetes.triggers.pod import KubernetesPodTrigger
from airflow.triggers.base import TriggerEvent

_HAND_OVER_SECONDS = 15


class PatientPodTrigger(KubernetesPodTrigger):
    """Never fires at once.

    If a task resumes before the worker that deferred it has exited, Airflow's scheduler takes that exit for
    an outside kill and fails the task. A pod with a bad image ends quickly enough for that.
    """

    def serialize(self) -> tuple[str, dict[str, Any]]:
        return f"{__name__}.{type(self).__name__}", super().serialize()[1]

    async def run(self) -> AsyncIterator[TriggerEvent]:
        waited = (datetime.now(UTC) - self.trigger_start_time).total_seconds()
        await asyncio.sleep(min(max(_HAND_OVER_SECONDS - waited, 0), _HAND_OVER_SECONDS))
        async for event in super().run():
            yield event
