"""Every Redis key. `{}` stands for a job id unless the line says otherwise."""

CLUSTER = "clfq:cluster"  # JSON: the protocol version, and where MLflow and the store are
CELERY = "clfq:celery:"  # the prefix of Celery's own keys

# Written only by jobs/ledger.lua.
LAST_ID = "clfq:last-id"  # the newest job's id
IDS = "clfq:ids"  # hash: a job's uid -> its id
JOB = "clfq:job:{}"  # hash: the record, each field as JSON
UNITS = "clfq:job:{}:units"  # hash: unit -> state and attempt, until the unit commits
SHARDS = "clfq:job:{}:shards"  # list: shards of the current step that are not yet units
OUTPUTS = "clfq:job:{}:outputs:{}"  # hash, per step: unit index -> what it committed
POINTS = "clfq:job:{}:points"  # JSON: the curves, up to the last checkpoint
LOG = "clfq:job:{}:log"  # list: [time, text]
DEPENDENTS = "clfq:job:{}:dependents"  # set: jobs submitted to run after this one
LEASES = "clfq:leases"  # sorted set: running unit -> when its lease ends
LANE = "clfq:lane:{}:{}:{}"  # sorted set, per pool, device and rank: queued unit -> last sent
DEADLINES = "clfq:deadlines"  # sorted set: job -> when its --timeout ends
LAST_PATROL = "clfq:last-patrol"  # when a worker last looked for ended leases
INDEX = (
    "clfq:index:{}:{}"  # sorted set, per field (state, kind, user, experiment) and value: job ids
)
SEARCHES = "clfq:searches"  # hash: sweep whose trials are under way -> the slots that it knows of
UNTRACKED = "clfq:untracked"  # sorted set: job whose MLflow run is behind -> when to try

# Written by jobs/roster.py.
WORKERS = "clfq:workers"  # sorted set: worker name -> when it counts as gone
WORKER = "clfq:worker:{}"  # JSON, per worker name: what it last said of itself; expires
MACHINE = "clfq:machine:{}"  # sorted set, per machine: like WORKERS
SLOTS = "clfq:slots:{}:{}"  # sorted set, per pool and device: like WORKERS

# Written by store/catalog.py.
STORED = "clfq:blobs:stored"  # hash: digest -> size, once the upload is whole
PIN_COUNTS = "clfq:blobs:pin-counts"  # hash: digest -> how many owners pin it
PINS = "clfq:blobs:pins:{}"  # set, per owner (a job's uid): the digests that it needs
OWNERS = "clfq:blobs:owners"  # sorted set: owner -> when it last pinned
DELETING = "clfq:blobs:deleting:{}"  # per digest: set while gc deletes it; expires
DERIVED = "clfq:blobs:derived"  # hash: how a blob was made -> its digest
