# For automations.yaml. It expects a source named `kitchen`; put your phone's name in the actions.
- alias: Alarm heard
  triggers:
    - trigger: state
      entity_id:
        - binary_sensor.kitchen_smoke_alarm
        - binary_sensor.kitchen_alarm
      to: "on"
  actions:
    - action: notify.mobile_app_your_phone
      data:
        title: Alarm
        message: An alarm is sounding near the kitchen.

- alias: Doorbell heard, and not before an outage
  triggers:
    - trigger: state
      entity_id: event.kitchen_sound
      not_from: unavailable  # or the last event would fire again at every reconnection
      not_to: unavailable
  conditions:
    - condition: template
      value_template: >-
        {{ trigger.to_state.attributes.event_type == 'doorbell'
           and not trigger.to_state.attributes.late }}
  actions:
    - action: notify.mobile_app_your_phone
      data:
        message: Someone is at the door.

- alias: Kitchen microphone has gone deaf
  triggers:
    - trigger: state
      entity_id: binary_sensor.kitchen_smoke_alarm
      to: unavailable
      for: "00:02:00"
  actions:
    - action: notify.mobile_app_your_phone
      data:
        message: "streamsed cannot hear the kitchen: {{ states('sensor.kitchen_state') }}."
