"""Home Assistant's core with MQTT and the example automations, and no web server.

It runs in Home Assistant's own Python. Each line on standard input is `state ENTITY STATE` or
`action NAME`, and each call of a service is printed as JSON.
"""

import asyncio
import json
import sys
from types import MappingProxyType

from homeassistant import bootstrap, config_entries, core, loader
from homeassistant.setup import async_setup_component
from homeassistant.util.yaml import load_yaml

_DEVICES = [("notify", "mobile_app_your_phone")]
_DEVICES += [(domain, f"turn_{state}") for domain in ("light", "switch") for state in ("on", "off")]


def show(call: core.ServiceCall) -> None:
    print(json.dumps({"service": f"{call.domain}.{call.service}", **call.data}), flush=True)


async def main(folder: str, port: str, automations: str) -> None:
    hass = core.HomeAssistant(folder)
    loader.async_setup(hass)
    hass.config.skip_pip = True
    hass.config_entries = config_entries.ConfigEntries(hass, {})
    await bootstrap.async_load_base_functionality(hass)
    for unneeded in ("http", "file_upload", "websocket_api", "blueprint", "trace_api"):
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
    assert await async_setup_component(hass, "automation", {"automation": load_yaml(automations)})
    await hass.async_start()
    while not hass.states.get("switch.kitchen_listening"):
        await asyncio.sleep(0.1)
    for domain, service in _DEVICES:
        hass.services.async_register(domain, service, show)
    print(json.dumps({"service": "ready"}), flush=True)
    while line := await asyncio.to_thread(sys.stdin.readline):
        match line.split():
            case ["state", entity, state]:
                hass.states.async_set(entity, state)
            case ["action", name]:
                hass.bus.async_fire("mobile_app_notification_action", {"action": name})
    await hass.async_stop()


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
