# docs/service.md says how to use this.
services:
  streamsed:
    build: .
    hostname: streamsed  # the first MQTT node is made from it
    restart: unless-stopped
    init: true
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    devices: [/dev/snd]  # remove this line if you have cameras alone
    group_add: ["${AUDIO_GID:-29}"]  # the host's group `audio`
    ports: ["127.0.0.1:8556:8556"]  # the review page
    env_file: [{ path: secrets, required: false }]
    configs: [{ source: streamsed, target: /etc/streamsed.toml }]
    volumes: [data:/data]
    logging: { driver: local }  # which rotates

configs:
  streamsed: { file: streamsed.toml }

volumes:
  data:
