# For automations.yaml. It expects `mqtt.node = "downstairs"`, `mqtt.control = true` and a source
# named `kitchen`. Put in the names of your own phone, lights, bed shaker and television.
- alias: Wake me for an alarm, until I answer
  mode: restart
  triggers:
    - trigger: state
      entity_id: binary_sensor.downstairs_urgent_incident
      to: "on"
    - trigger: state  # it got worse or spread, or another began
      entity_id: binary_sensor.downstairs_urgent_incident
      attribute: question
  actions:
    - repeat:
        while:
          - condition: state
            entity_id: binary_sensor.downstairs_urgent_incident
            state: "on"
        sequence:
          - action: notify.mobile_app_your_phone
            continue_on_error: true
            data:
              title: Alarm
              message: "{{ state_attr('binary_sensor.downstairs_urgent_incident', 'text') }}"
              data:
                priority: high  # with ttl 0, it reaches an idle Android phone
                ttl: 0
                channel: alarm_stream  # a muted one
                push:
                  sound: {name: default, critical: 1, volume: 1.0}  # a muted iPhone
                actions:
                  - title: Acknowledge
                    action: "STREAMSED_{{ state_attr('binary_sensor.downstairs_urgent_incident', 'question') }}"
          - delay: 30

- alias: Acknowledge from the notification
  mode: queued
  triggers:
    - trigger: event
      event_type: mobile_app_notification_action
  conditions:
    - condition: template
      value_template: "{{ trigger.event.data.action.startswith('STREAMSED_') }}"
  actions:
    # By its question, so that an old notification answers only what it showed.
    - action: mqtt.publish
      data:
        topic: streamsed/downstairs/open-incident/acknowledge
        payload: "{{ trigger.event.data.action }}"

- alias: Flash the lights and shake the bed, until someone answers
  triggers:
    - trigger: state
      entity_id: binary_sensor.downstairs_urgent_incident
      to: "on"
  max_exceeded: silent
  actions:
    - repeat:
        sequence:
          - action: homeassistant.turn_on
            continue_on_error: true
            target: &wakers
              entity_id: [light.bedroom, switch.bed_shaker]
          - delay: 1
          - action: homeassistant.turn_off
            continue_on_error: true
            target: *wakers
          - delay: 1
        # Not when it is unavailable: a fire can take the daemon's power.
        until:
          - condition: or
            conditions:
              - condition: state
                entity_id: binary_sensor.downstairs_urgent_incident
                state: "off"
              - condition: template
                value_template: >-
                  {{ is_state('binary_sensor.downstairs_urgent_incident', 'unavailable')
                     and now() - states.binary_sensor.downstairs_urgent_incident.last_changed
                         > timedelta(minutes=5) }}
    - action: light.turn_on
      target:
        entity_id: light.bedroom

- alias: Pause the sounds of films while the television plays
  mode: restart
  triggers:
    - trigger: state
      entity_id: media_player.television
      to: ~
    - trigger: state  # streamsed was away, and may have missed a change
      entity_id: binary_sensor.downstairs_problem
      from: unavailable
  actions:
    # The three alarm labels stay on.
    - repeat:
        for_each: [scream, gunshot, glass_break, siren, baby_cry, dog_bark, phone_ring]
        sequence:
          - action: mqtt.publish
            data:
              topic: "streamsed/downstairs/kitchen/{{ repeat.item }}/switch/set"
              payload: "{{ 'OFF' if is_state('media_player.television', 'playing') else 'ON' }}"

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

- alias: streamsed has a problem, or is gone
  triggers:
    - trigger: state
      entity_id: binary_sensor.downstairs_problem
      to: ["on", unavailable]
      for: "00:02:00"
  actions:
    - action: notify.mobile_app_your_phone
      data:
        message: >-
          {{ (state_attr('binary_sensor.downstairs_problem', 'problems')
              or ['streamsed is not running.']) | join(' ') }}
