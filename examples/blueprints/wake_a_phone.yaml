blueprint:
  name: "streamsed: wake a phone for an alarm, until someone answers"
  description: It rings a muted phone too. Its Acknowledge button needs `mqtt.control = true`.
  domain: automation
  homeassistant: {min_version: 2025.10.0}
  input:
    incident:
      name: The sensor "Urgent incident"
      selector: {entity: {filter: {integration: mqtt, domain: binary_sensor, device_class: safety}}}
    phone:
      name: The phone
      selector: {device: {filter: {integration: mobile_app}}}

mode: restart
variables:
  incident: !input incident
  phone: !input phone
  notify: "notify.mobile_app_{{ device_attr(phone, 'name') | slugify }}"
triggers:
  - trigger: state
    entity_id: !input incident
    to: ["on", "off"]
  - trigger: state  # it got worse or spread, or another began
    entity_id: !input incident
    attribute: question
actions:
  - repeat:
      while: "{{ is_state(incident, 'on') }}"
      sequence:
        - variables:
            # By its question, so that a press answers only what it showed.
            answer: "STREAMSED_{{ state_attr(incident, 'question') }}"
        - action: "{{ notify }}"
          continue_on_error: true
          data:
            title: Alarm
            message: "{{ state_attr(incident, 'text') }}"
            data:
              tag: "{{ incident }}"  # each replaces the last, since Android keeps only 25
              priority: high  # with ttl 0, it reaches an idle Android phone
              ttl: 0
              channel: alarm_stream  # a muted one
              push:
                sound: {name: default, critical: 1, volume: 1.0}  # a muted iPhone
              actions:
                - {title: Acknowledge, action: "{{ answer }}"}
        - wait_for_trigger:
            - trigger: event
              event_type: mobile_app_notification_action
              event_data: {action: "{{ answer }}"}
          # Android turns down what follows within 60 s, and the app takes 500 pushes a day.
          timeout: "{{ 70 if repeat.index < 30 else 600 }}"
        - if: "{{ wait.trigger is not none }}"
          then:
            - action: mqtt.publish
              data:
                topic: "{{ state_attr(incident, 'acknowledge_topic') }}"
                payload: "{{ answer }}"
            - delay: 70  # the sensor's change ends this sooner
  - if: "{{ is_state(incident, 'off') and trigger.from_state is not none and trigger.from_state.state == 'on' }}"
    then:
      - action: "{{ notify }}"
        data: {message: clear_notification, data: {tag: "{{ incident }}"}}
