blueprint:
  name: "streamsed: flash lights and shake a bed, until someone answers"
  description: Afterwards the lights stay on, and the shakers off.
  domain: automation
  homeassistant: {min_version: 2025.10.0}
  input:
    incident:
      name: The sensor "Urgent incident"
      selector: {entity: {filter: {integration: mqtt, domain: binary_sensor, device_class: safety}}}
    lights:
      name: Lights
      default: []
      selector: {entity: {multiple: true, filter: {domain: light}}}
    shakers:
      name: Bed shakers and other switches
      default: []
      selector: {entity: {multiple: true, filter: {domain: switch}}}

max_exceeded: silent
variables:
  incident: !input incident
  lights: !input lights
  shakers: !input shakers
triggers:
  - trigger: state
    entity_id: !input incident
    to: "on"
actions:
  - repeat:
      sequence:
        - action: homeassistant.turn_on
          continue_on_error: true
          target: {entity_id: "{{ lights + shakers }}"}
        - delay: 1
        - action: homeassistant.turn_off
          continue_on_error: true
          target: {entity_id: "{{ lights + shakers }}"}
        - delay: 1
      # Not at once when it is unavailable: a fire can take the daemon's power.
      until: >-
        {{ is_state(incident, 'off')
           or (is_state(incident, 'unavailable')
               and now() - states[incident].last_changed > timedelta(minutes=5)) }}
  - if: "{{ lights | length > 0 }}"
    then:
      - action: light.turn_on
        target: {entity_id: "{{ lights }}"}
