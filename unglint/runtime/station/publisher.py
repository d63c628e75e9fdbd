"""Delivering notifications to subscribers, so that none of them can delay the station."""

from collections import deque

from unglint.core.worker_thread import WorkerThread, log_unexpected_error
from unglint.runtime.messages.notifications import Notification, StationSubscriber

MAX_QUEUED_NOTIFICATION_COUNT = 1000
_SHUTDOWN_TIMEOUT_S = 2.0


class _Subscription:
    def __init__(self, subscriber: StationSubscriber) -> None:
        self._subscriber = subscriber
        self._notifications: deque[Notification] = deque(maxlen=MAX_QUEUED_NOTIFICATION_COUNT)
        self.thread = WorkerThread(type(subscriber).__name__, log_unexpected_error, high_priority=False)

    def queue_notification(self, notification: Notification) -> None:
        self._notifications.append(notification)
        self.thread.submit_unique_job(self._deliver_notifications)

    def _deliver_notifications(self) -> None:
        while self._notifications:
            try:
                self._subscriber.handle_notification(self._notifications.popleft())
            except Exception as error:  # a subscriber's failure must not keep it from later notifications
                log_unexpected_error(error)


class NotificationPublisher:
    """Gives each subscriber a thread and a bounded queue."""

    def __init__(self) -> None:
        self._subscriptions: list[_Subscription] = []

    def add_subscriber(self, subscriber: StationSubscriber) -> None:
        """Start delivering to `subscriber`."""
        self._subscriptions.append(_Subscription(subscriber))

    def publish_notification(self, notification: Notification) -> None:
        """Queue `notification` for every subscriber, from any thread and without waiting."""
        for subscription in self._subscriptions:
            subscription.queue_notification(notification)

    def close(self) -> None:
        """Deliver what is queued. A subscriber that hangs is abandoned."""
        for subscription in self._subscriptions:
            subscription.thread.shut_down(_SHUTDOWN_TIMEOUT_S)
