# A scheduler, workers and a client on a network with no route out and no published port.
#   DATA=/my/data RESULTS=/my/results docker compose -f deploy/compose.yaml run --rm client \
#       fit /data/cohort.bed --pheno /data/traits.csv --trait yield --work-dir /work/fit --out /results/fit
name: scalegk

x-scalegk: &scalegk
  image: scalegk:local
  pull_policy: never
  init: true
  networks: [cluster]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-data: &data ${DATA:?Set DATA to the absolute path of the folder of inputs}:/data:ro

services:
  scheduler:
    <<: *scalegk
    command: [dask, scheduler, --port=8786, --no-dashboard, "--dashboard-address=127.0.0.1:0"]

  worker:
    <<: *scalegk
    command:
      - dask
      - worker
      - tcp://scheduler:8786
      - --nthreads=${THREADS:-2}
      - --memory-limit=${MEMORY:-4GB}
      - --no-dashboard
      - --dashboard-address=127.0.0.1:0
    deploy:
      replicas: ${WORKERS:-2}
    volumes: [*data, "work:/work"]
    depends_on: [scheduler]

  client:
    <<: *scalegk
    profiles: [client]  # started by `run`, not by `up`
    entrypoint:
      - sh
      - -ec
      - |
        python /opt/scalegk/wait_for_workers.py tcp://scheduler:8786 ${WORKERS:-2}
        exec scalegk "$$@" --scheduler tcp://scheduler:8786
      - sh
    volumes:
      - *data
      - work:/work
      - ${RESULTS:?Set RESULTS to the absolute path of a folder that user 1000 can write}:/results
    depends_on: [worker]

networks:
  cluster:
    internal: true

volumes:
  work:
