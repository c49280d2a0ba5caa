blueprint:
  name: "streamsed: tell a phone of a problem, or that streamsed is gone"
  domain: automation
  homeassistant: {min_version: 2025.10.0}
  input:
    problem:
      name: The sensor "Problem"
      selector: {entity: {filter: {integration: mqtt, domain: binary_sensor, device_class: problem}}}
    phone:
      name: The phone
      selector: {device: {filter: {integration: mobile_app}}}

variables:
  problem: !input problem
  phone: !input phone
triggers:
  - trigger: state
    entity_id: !input problem
    to: ["on", unavailable]
    for: "00:02:00"
actions:
  - action: "notify.mobile_app_{{ device_attr(phone, 'name') | slugify }}"
    data:
      message: "{{ (state_attr(problem, 'problems') or ['streamsed is not running.']) | join(' ') }}"
      data: {tag: "{{ problem }}"}
