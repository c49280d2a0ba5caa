blueprint:
  name: "streamsed: pause the sounds of films while the television plays"
  description: It needs `mqtt.control = true`. Leave the three alarms out, so that they stay on.
  domain: automation
  homeassistant: {min_version: 2025.10.0}
  input:
    television:
      name: The television
      selector: {entity: {filter: {domain: media_player}}}
    sounds:
      name: The switches to pause, such as "Hear scream"
      description: If one is missing, enable it on its device's page.
      selector: {entity: {multiple: true, filter: {integration: mqtt, domain: switch}}}

mode: restart
variables:
  television: !input television
triggers:
  - trigger: state
    entity_id: !input television
    to: ~
  - trigger: state  # streamsed was away, and may have missed a change
    entity_id: !input sounds
    from: unavailable
actions:
  - action: "switch.turn_{{ 'off' if is_state(television, 'playing') else 'on' }}"
    target: {entity_id: !input sounds}
