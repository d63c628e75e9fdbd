import threading

from tests.support.station_harness import wait_until
from unglint.runtime.messages.notifications import PartRecorded
from unglint.runtime.station.publisher import MAX_QUEUED_NOTIFICATION_COUNT, NotificationPublisher


class RecordingSubscriber:
    def __init__(self, before_recording=lambda notification: None):
        self.serials = []
        self._before_recording = before_recording

    def handle_notification(self, notification):
        self._before_recording(notification)
        self.serials.append(notification.serial)


def create_publisher(*subscribers):
    publisher = NotificationPublisher()
    for subscriber in subscribers:
        publisher.add_subscriber(subscriber)
    return publisher


def test_blocked_subscriber_delays_nobody_and_loses_only_its_oldest_notifications():
    is_blocked = threading.Event()
    release = threading.Event()
    slow_subscriber = RecordingSubscriber(lambda _: (is_blocked.set(), release.wait(60)))
    fast_subscriber = RecordingSubscriber()
    publisher = create_publisher(slow_subscriber, fast_subscriber)
    publisher.publish_notification(PartRecorded(0))
    assert is_blocked.wait(60)
    last_serial = 3 * MAX_QUEUED_NOTIFICATION_COUNT
    for serial in range(1, last_serial + 1):
        publisher.publish_notification(PartRecorded(serial))
    wait_until(lambda: fast_subscriber.serials[-1:] == [last_serial])
    release.set()
    wait_until(lambda: slow_subscriber.serials[-1:] == [last_serial])
    publisher.close()
    assert slow_subscriber.serials == [0, *range(last_serial - MAX_QUEUED_NOTIFICATION_COUNT + 1, last_serial + 1)]


def test_subscriber_that_raises_still_gets_later_notifications():
    subscriber = RecordingSubscriber(lambda notification: 1 / notification.serial)
    publisher = create_publisher(subscriber)
    for serial in range(3):
        publisher.publish_notification(PartRecorded(serial))
    wait_until(lambda: subscriber.serials == [1, 2])
    publisher.close()
