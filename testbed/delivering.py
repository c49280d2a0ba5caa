"""An alarm for a piped daemon, and alerts that lead to a `Receiver`."""

from testbed import sounds

ALARM = sounds.pcm(sounds.scene(14, (2, sounds.pulses(3))))


def webhook(url, name="hub", extra=""):
    return f'[alerts.{name}]\nwebhook = "{url}"\nlabels = ["smoke_alarm"]\n{extra}\n'


def ntfy(receiver):
    return receiver.url.replace("http", "ntfy") + "hunter2"


def hear_alarm(daemon):
    seen = len(daemon.watcher.messages)
    daemon.feed(ALARM)
    daemon.watcher.wait(seen, type="offset", label="smoke_alarm")
    return daemon.watcher.wait(seen, type="onset", label="smoke_alarm")
