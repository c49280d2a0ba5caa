"""What the people of a home may expect, in their own terms: rooms, labels and messages.

For each room and alarm label that sounds, someone is being asked, until someone who was shown that
room and label has answered. And nobody is told that it has stopped while it sounds.

It knows nothing of incidents, so that it cannot share a mistake with the code that it judges.
"""

from typing import NamedTuple

ALARMS = ("alarm", "smoke_alarm", "co_alarm")

_ACKNOWLEDGED_S, _SNOOZED_S = 300, 900
_REPEAT_S = 70 + 12  # and the simulation's coarse steps
_SAME_SOUNDING_S = 160  # an answer from this long before counts if another room went on meanwhile


class Violation(AssertionError):
    pass


class Message(NamedTuple):
    """A notification on a phone, or what the wall shows."""

    time_s: float
    reader: str
    label: str
    rooms: list[str]
    text: str
    button: str  # what a press sends

    def shows(self, room, label):
        """`alarm` is what any of them is called before it is known which."""
        return room in self.rooms and label in (self.label, "alarm") and self.label in ALARMS


class Answer(NamedTuple):
    message: Message
    time_s: float
    is_snooze: bool


class People:
    """The resident has a phone and a wall. The neighbour is told only if nobody answers."""

    def __init__(self):
        self.messages, self.answers, self.pressed = [], [], []

    def press(self, message, now_s):
        """A second press of one button is the server's cache, or a slip: it says nothing new."""
        if message.button not in self.pressed:
            self.pressed.append(message.button)
            self.answers.append(Answer(message, now_s, False))

    def snooze(self, message, now_s):
        self.answers.append(Answer(message, now_s, True))

    def check_asked(self, room, label, began_s, heard_since_s, reachable_since_s, now_s):
        """Of an alarm that the daemon hears, while it can reach the resident's phone."""
        since_s = max(heard_since_s, reachable_since_s)
        for message, time_s, is_snooze in self.answers:
            # The resident may be asleep beside it, so the neighbour's answer does not count.
            is_about_it = is_snooze or time_s > began_s - _SAME_SOUNDING_S
            if message.reader != "neighbour" and message.shows(room, label) and is_about_it:
                since_s = max(since_s, time_s + (_SNOOZED_S if is_snooze else _ACKNOWLEDGED_S))
        for message in self.messages:
            if message.reader == "phone" and message.button and message.shows(room, label):
                since_s = max(since_s, message.time_s)
        if now_s - since_s > _REPEAT_S:
            raise Violation(f"{label} sounds in {room}, and nobody is being asked")

    def receive(self, message, sounding):
        """`sounding` has the rooms and labels that have been heard, and have not gone quiet."""
        self.messages.append(message)
        for room, label in sounding if "it has stopped" in message.text else ():
            if message.shows(room, label):
                raise Violation(f"{label} sounds in {room}, but: {message.text}")
