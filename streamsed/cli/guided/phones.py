"""The questions on people, and on making their phones ring."""

from functools import partial

import typer

from streamsed.alerts.senders.choice import open_senders
from streamsed.cli.guided.asking import choose, keeps, secret, until_it_works
from streamsed.config.editing import Draft
from streamsed.config.schema import AlertSettings
from streamsed.daemon.trial import send_test
from streamsed.errors import StreamsedError
from streamsed.household import people
from streamsed.plumbing.escaping import printable
from streamsed.web.address import qr_lines


def choose_people(draft: Draft) -> None:
    for key, own in (draft.get("alerts") or {}).items():
        if "notify" in own and not keeps(f"alerting {own.get('name', key)}"):
            draft.remove(["alerts", key])
    while True:
        has_someone = any("notify" in own for own in (draft.get("alerts") or {}).values())
        if not typer.confirm(
            "Alert another person?" if has_someone else "Alert a phone?", not has_someone
        ):
            break
        until_it_works(partial(_add_person, draft, has_someone))
    if not draft.get("alerts"):
        print("Nobody will be told of anything until you add an alert.")


def _add_person(draft: Draft, may_be_second: bool) -> None:
    def ask_name() -> str:
        return people.free_name(draft, typer.prompt("Whose phone is it?"))

    name = until_it_works(ask_name)
    is_second = may_be_second and typer.confirm(
        "Only if nobody has answered after two minutes?", True
    )
    if not (notify := until_it_works(partial(_choose_phone, name, draft.get("name") or ""))):
        return
    can_answer = people.has_a_button(notify) or bool(draft.get("web", "url"))
    if not can_answer:
        print("With this service, an alarm is acknowledged on the page or in Home Assistant.")
    persists = not is_second and typer.confirm("Repeat an alarm until someone answers?", can_answer)
    people.add_person(draft, name, notify, is_second, persists)


def _choose_phone(name: str, home: str) -> str:
    """Returns its URL, once it has rung. It is empty if the user gives up."""
    services = ["The ntfy app on an Android phone", "The ntfy app on an iPhone"]
    services += ["Another service, by its Apprise URL (Pushover, Telegram, email)", "None for now"]
    if (chosen := choose(services)) == 3:
        return ""
    if chosen == 2:
        notify = people.service_url(secret("Its URL"))
    else:
        server = secret("Your own ntfy server's address, or Enter for ntfy.sh")
        notify = people.new_ntfy_url(server, is_iphone=chosen == 1)
    open_senders(name, alert := AlertSettings(notify=notify))
    steps = ["Allow the app's notifications, and let them override Do Not Disturb."]
    if chosen < 2 and (subscription := people.subscription_of(notify)):
        print(f"Install ntfy on that phone, and subscribe to the topic {subscription.topic}")
        print(printable(f"on the server {subscription.server}. On Android, you can scan this:"))
        print(*qr_lines(subscription.link), sep="\n")
        steps = people.phone_steps(chosen == 1, subscription.server)
    while True:
        print("An alarm must get through at night:", *(f"  - {step}" for step in steps), sep="\n")
        print("Then mute the phone, switch Do Not Disturb on, and lock it.")
        typer.prompt("Press Enter to send a test", "", show_default=False)
        send_test(name, alert, home, urgent=True)
        if typer.confirm("A test was sent. Did the phone ring or vibrate, though muted?", True):
            return notify
        if not typer.confirm("Try again?", True):
            raise StreamsedError("choose another service, or none for now")
