# For automations.yaml. It expects a source named `kitchen`; put your phone's name in both actions.
- alias: Smoke alarm heard
  triggers:
    - trigger: state
      entity_id: binary_sensor.kitchen_smoke_alarm
      to: "on"
  actions:
    - action: notify.mobile_app_your_phone
      data:
        title: Smoke alarm
        message: A smoke alarm is sounding near the kitchen.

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
