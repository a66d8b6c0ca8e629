"""The Celery app, and the queue that each unit's message goes to."""

import logging
from collections.abc import Iterable
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from redis import RedisError

from clfq import keys

if TYPE_CHECKING:
    from celery import Celery

RANKS = 20  # twice the priority, plus one for a unit that carries on a started job


class Message(NamedTuple):
    unit: str
    pool: str
    device: str
    rank: int


def task_name(step: str) -> str:
    return f"clfq.{step}"


def queue_name(pool: str, device: str, ahead: bool) -> str:
    """Within a priority a worker reads its queues in the order of their names."""
    return f"{'0-started' if ahead else '1-new'}.{'0-gpu' if device == 'gpu' else '1-cpu'}.{pool}"


def queues_served(pools: Iterable[str], gpu: bool) -> list[str]:
    devices = ("gpu", "cpu") if gpu else ("cpu",)
    return [queue_name(p, d, ahead) for p in pools for d in devices for ahead in (True, False)]


class Broker:
    def __init__(self, url: str) -> None:
        self._url = url

    @cached_property
    def app(self) -> Celery:
        import ssl

        from celery import Celery

        app = Celery("clfq", set_as_current=False)
        app.conf.update(
            # Another project's CELERY_BROKER_URL would override broker_url, but not these.
            broker_read_url=self._url,
            broker_write_url=self._url,
            broker_channel_error_retry=True,
            broker_connection_max_retries=None,
            broker_transport_options={
                "global_keyprefix": keys.CELERY,
                "priority_steps": list(range(10)),
                "queue_order_strategy": "sorted",
                "socket_timeout": 10,
                "socket_connect_timeout": 5,
                "health_check_interval": 5,
            },
            accept_content=["json"],
            task_acks_late=True,
            task_ignore_result=True,
            task_publish_retry=False,
            worker_cancel_long_running_tasks_on_connection_loss=False,
            worker_disable_prefetch=True,
            worker_enable_remote_control=False,
            worker_hijack_root_logger=False,
            worker_prefetch_multiplier=1,
            worker_redirect_stdouts=False,
        )
        if self._url.startswith("rediss:"):  # kombu would not check the certificate
            app.conf.broker_use_ssl = {"ssl_cert_reqs": ssl.CERT_REQUIRED}
        return app

    def send(self, messages: Iterable[Message]) -> None:
        """Best effort: the units are already in the ledger, and workers resend what is lost."""
        from kombu.exceptions import OperationalError

        try:
            for unit, pool, device, rank in messages:
                priority, ahead = divmod(rank, 2)
                self.app.send_task(
                    task_name(unit.split("/")[1]),
                    args=[unit],
                    queue=queue_name(pool, device, bool(ahead)),
                    priority=9 - priority,  # on Redis, 0 is the most urgent
                    ignore_result=True,
                )
        except (OperationalError, RedisError) as error:
            logging.getLogger(__name__).info("A message was not sent: %s", error)
