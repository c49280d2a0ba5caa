blueprint:
  name: "streamsed: tell a phone of a sound"
  description: Not of one that was heard before an outage.
  domain: automation
  homeassistant: {min_version: 2025.10.0}
  input:
    room:
      name: The room's event "Sound"
      selector: {entity: {filter: {integration: mqtt, domain: event}}}
    label:
      name: The sound's label
      default: doorbell
      selector:
        select: {custom_value: true, options: [doorbell, knock, baby_cry, phone_ring, low_battery]}
    message:
      name: The message
      default: Someone is at the door.
      selector: {text: }
    phone:
      name: The phone
      selector: {device: {filter: {integration: mobile_app}}}

mode: queued
variables:
  label: !input label
  phone: !input phone
triggers:
  - trigger: state
    entity_id: !input room
    not_from: unavailable  # or the last event would fire again at every reconnection
    not_to: unavailable
conditions: "{{ trigger.to_state.attributes.event_type == label and not trigger.to_state.attributes.late }}"
actions:
  - action: "notify.mobile_app_{{ device_attr(phone, 'name') | slugify }}"
    data:
      message: !input message
      data:
        tag: "{{ trigger.entity_id }}-{{ label }}"  # so that these leave room for an alarm
