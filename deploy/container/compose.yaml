# Two containers with no GPU and no network share one daemon over its socket. Put your own image in
# the place of the workers'. Any user of a container that has the socket's volume can connect.
name: tensord

services:
  tensord:
    build: {context: ../.., target: slim}
    image: tensord
    command: [--listen, "unix:/run/tensord/socket", --device, cuda, --host-memory-limit=8G]
    read_only: true
    cap_drop: [ALL]
    network_mode: none
    stop_grace_period: 5m
    tmpfs: [/tmp]
    volumes: ["socket:/run/tensord", "state:/var/lib/tensord"]
    deploy:
      resources:
        # The host memory limit, and what docs/deploying.md says comes on top of it.
        limits: {memory: 16G}
        reservations:
          devices: [{driver: nvidia, count: 1, capabilities: [gpu]}]

  worker:
    image: tensord
    entrypoint: [tensorctl, call, squared_hinge_loss, "y_pred=[0.5,-1,2]", "y_true=[1,1,-1]"]
    environment: {TENSORD_URL: "unix:/run/tensord/socket", NVIDIA_VISIBLE_DEVICES: void}
    network_mode: none
    healthcheck: {disable: true}
    volumes: ["socket:/run/tensord"]
    depends_on: {tensord: {condition: service_healthy}}
    deploy: {replicas: 2}

volumes:
  socket:
  state:
