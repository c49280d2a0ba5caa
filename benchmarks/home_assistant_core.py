"""Home Assistant's core with MQTT and the blueprints, and no web server.

It runs in Home Assistant's own Python. Each line on standard input is `state ENTITY STATE`,
`trigger AUTOMATION` or `action NAME`, and each call of a service is printed as JSON.
"""

import asyncio
import json
import sys
from types import MappingProxyType

from homeassistant import bootstrap, config_entries, core, loader
from homeassistant.helpers import device_registry
from homeassistant.setup import async_setup_component

_DEVICES = [("notify", "mobile_app_your_phone")]
_DEVICES += [(domain, f"turn_{state}") for domain in ("light", "fan") for state in ("on", "off")]


def automations(phone: str) -> list[dict]:
    """As a user makes them, by picking from lists. A fan stands for the bed shaker."""
    incident = {"incident": "binary_sensor.downstairs_urgent_incident"}
    inputs = {
        "wake_a_phone": incident | {"phone": phone},
        "flash_and_shake": incident | {"lights": ["light.bedroom"], "shakers": ["fan.shaker"]},
        "pause_for_television": {
            "television": "media_player.television",
            "sounds": ["switch.kitchen_hear_scream", "switch.kitchen_hear_glass_break"],
        },
        "tell_of_a_sound": {"room": "event.kitchen_sound", "phone": phone},
        "tell_of_a_problem": {"problem": "binary_sensor.downstairs_problem", "phone": phone},
    }
    return [
        {"alias": name, "use_blueprint": {"path": f"{name}.yaml", "input": own}}
        for name, own in inputs.items()
    ]


def show(call: core.ServiceCall) -> None:
    line = json.dumps({"service": f"{call.domain}.{call.service}", **call.data})
    print(f"{line}\n", end="", flush=True)  # in one piece, since calls come on several threads


async def main(folder: str, port: str) -> None:
    hass = core.HomeAssistant(folder)
    loader.async_setup(hass)
    hass.config.skip_pip = True
    hass.config_entries = config_entries.ConfigEntries(hass, {})
    await bootstrap.async_load_base_functionality(hass)
    for unneeded in ("http", "file_upload", "websocket_api", "trace_api"):
        hass.config.components.add(unneeded)
    assert await async_setup_component(hass, "homeassistant", {})
    entry = config_entries.ConfigEntry(
        data={"broker": "127.0.0.1", "port": int(port)},
        domain="mqtt",
        version=2,
        minor_version=1,
        source="user",
        title="",
        discovery_keys=MappingProxyType({}),
        **dict.fromkeys(["options", "subentries_data", "unique_id"]),
    )
    await hass.config_entries.async_add(entry)
    phone = device_registry.async_get(hass).async_get_or_create(
        config_entry_id=entry.entry_id, identifiers={("mobile_app", "a")}, name="Your phone"
    )
    assert await async_setup_component(hass, "automation", {"automation": automations(phone.id)})
    await hass.async_start()
    while not hass.states.get("switch.kitchen_listening"):
        await asyncio.sleep(0.1)
    for domain, service in _DEVICES:
        hass.services.async_register(domain, service, show)
    assert [state.state for state in hass.states.async_all("automation")] == ["on"] * 5
    print(json.dumps({"service": "ready"}), flush=True)
    while line := await asyncio.to_thread(sys.stdin.readline):
        match line.split():
            case ["state", entity, state]:
                hass.states.async_set(entity, state)
            case ["trigger", name]:
                data = {"entity_id": f"automation.{name}"}
                await hass.services.async_call("automation", "trigger", data)
            case ["action", name]:
                hass.bus.async_fire("mobile_app_notification_action", {"action": name})
    await hass.async_stop()


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
