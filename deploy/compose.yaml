# A cluster on one machine. Only Jupyter and the dashboard are published, both on loopback.
name: daskforest

x-common: &common
  image: daskforest:0.2.0
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  volumes:
    - ${DATA:-../examples}:/data:ro
    - work:/home/forest/work

services:
  scheduler:
    <<: *common
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    command: dask scheduler --port 8786 --dashboard-address :8787
    ports: ["127.0.0.1:8787:8787"]

  worker:
    <<: *common
    pull_policy: never
    command: >-
      dask worker tcp://scheduler:8786 --nworkers 1 --nthreads ${THREADS:-2}
      --memory-limit ${MEMORY_GIB:-4}GiB --dashboard-address 127.0.0.1:0
    depends_on: [scheduler]
    deploy:
      replicas: ${WORKERS:-2}
      resources:
        limits:
          memory: ${MEMORY_GIB:-4}G

  jupyter:
    <<: *common
    pull_policy: never
    command: jupyter lab --ip 0.0.0.0 --port 8888 --no-browser --notebook-dir work
    environment:
      JUPYTER_TOKEN: ${JUPYTER_TOKEN:?set it to a secret, such as the output of openssl rand -hex 24}
      DASK_SCHEDULER_ADDRESS: tcp://scheduler:8786
    depends_on: [scheduler]
    ports: ["127.0.0.1:8888:8888"]

volumes:
  work:
