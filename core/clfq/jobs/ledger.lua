-- The only writer of job state. Redis runs one move of `moves` at a time, whole.
-- ledger.py puts the tables KEY, MOVES, ATTEMPTS and WORDS in front of this file.
--
-- A job is a list of steps. A step is one unit, or one unit per shard; "12/decode/3" names a unit.
-- A unit is queued, running (under a lease) or stopped, and is forgotten once it has committed.
-- Arguments named *_json are stored unread, since Lua would mangle empty lists and long numbers.

local call = redis.call
local clock = call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)
local messages = {} -- what the caller must hand to Celery

local function key(name, ...) return string.format(KEY[name], ...) end

local function get(job, field)
  local json = call('HGET', key('JOB', job), field)
  if json and json ~= 'null' then return cjson.decode(json) end
end

local function set_json(job, field, json) call('HSET', key('JOB', job), field, json) end

local function set(job, field, value)
  set_json(job, field, value == nil and 'null' or cjson.encode(value))
end

local function add(job, field, amount) return call('HINCRBY', key('JOB', job), field, amount) end

local function log(job, text) call('RPUSH', key('LOG', job), cjson.encode({ now, text })) end

local function is_over(state)
  return state == 'succeeded' or state == 'failed' or state == 'cancelled'
end

local function needs_tracking(job)
  add(job, 'revision', 1)
  call('ZADD', key('UNTRACKED'), 'NX', now, job)
end

local function change_state(job, to)
  local from = get(job, 'state')
  assert(MOVES[from][to], 'job ' .. job .. ' cannot go from ' .. from .. ' to ' .. to)
  set(job, 'state', to)
  call('ZREM', key('INDEX', 'state', from), job)
  call('ZADD', key('INDEX', 'state', to), job, job)
  needs_tracking(job)
end

local function current_step(job)
  local step = get(job, 'steps')[get(job, 'step_number')]
  if step then return { name = step[1], device = step[2], sharded = step[3] } end
end

-- Units ------------------------------------------------------------------------------------------

local function load_unit(id)
  local json = call('HGET', key('UNITS', id:match('^%d+') or ''), id)
  return json and cjson.decode(json)
end

local function doing(unit) return WORDS[unit.step[1]] or unit.step[1] end

local function save_unit(unit) call('HSET', key('UNITS', unit.job), unit.id, cjson.encode(unit)) end

local function units_of(job)
  local units = call('HVALS', key('UNITS', job))
  for i, json in ipairs(units) do units[i] = cjson.decode(json) end
  table.sort(units, function(a, b) return a.index < b.index end)
  return units
end

local function slots(pool, device) return call('ZCOUNT', key('SLOTS', pool, device), now, '+inf') end

local function route(pool, device)
  if device == 'auto' then return slots(pool, 'gpu') > 0 and 'gpu' or 'cpu' end
  return device
end

local function lane(unit) return key('LANE', unit.pool, unit.device, unit.rank) end

local function send(unit)
  call('ZADD', lane(unit), now, unit.id)
  table.insert(messages, { unit.id, unit.pool, route(unit.pool, unit.device), unit.rank })
end

-- Within a priority, a unit that carries on a started job goes `ahead`. Shards never do, so a
-- large job takes turns with the others.
local function enqueue(unit, ahead)
  unit.state, unit.queued_at = 'queued', now
  unit.rank = 2 * get(unit.job, 'priority') + (ahead and 1 or 0)
  save_unit(unit)
  send(unit)
end

local function new_unit(job, step, index, shard)
  return {
    id = job .. '/' .. step.name .. '/' .. index, job = job, index = index, shard = shard,
    step = { step.name, step.device, step.sharded }, pool = get(job, 'pool'), device = step.device,
    attempt = 0, tries = 1, failures = {},
  }
end

local function stop(unit)
  if unit.state == 'queued' then call('ZREM', lane(unit), unit.id) end
  if unit.state == 'running' then
    call('ZREM', key('LEASES'), unit.id)
    add(unit.job, 'running_units', -1)
  end
  unit.state = 'stopped'
  save_unit(unit)
end

-- The unit, if `a.attempt` is the attempt that holds it.
local function held(a)
  local unit = load_unit(a.unit)
  return unit and unit.state == 'running' and unit.attempt == a.attempt and unit
end

local function all_slots(job) return slots(get(job, 'pool'), 'gpu') + slots(get(job, 'pool'), 'cpu') end

-- Keep as many shards queued as the pool has slots.
local function top_up(job)
  local step, room = current_step(job), math.max(1, all_slots(job))
  local queued = call('HLEN', key('UNITS', job)) - add(job, 'running_units', 0)
  for _ = queued + 1, room do
    local shard = call('LPOP', key('SHARDS', job))
    if not shard then return end
    enqueue(new_unit(job, step, add(job, 'next_shard', 1) - 1, cjson.decode(shard)), false)
  end
end

-- Jobs -------------------------------------------------------------------------------------------

local admit

-- Have a sweep look at its trials again. A look that is under way may have missed the news.
local function search(job)
  if not job or get(job, 'step') ~= 'search' or is_over(get(job, 'state')) then return end
  call('HSET', key('SEARCHES'), job, all_slots(job))
  local unit = units_of(job)[1]
  set(job, 'stale', unit ~= nil and unit.state == 'running')
  if not unit then enqueue(new_unit(tonumber(job), current_step(job), add(job, 'searches', 1) - 1), true) end
end

local function finish(job, state, cause, message)
  change_state(job, state)
  for _, unit in ipairs(units_of(job)) do stop(unit) end
  set(job, 'finished_at', now)
  set(job, 'waiting_for', nil)
  set(job, 'error', cause and { cause = cause, message = message })
  call('ZREM', key('DEADLINES'), job)
  log(job, cause and ('failed (' .. cause .. '): ' .. message) or message or state)
  call('HDEL', key('SEARCHES'), job)
  for _, trial in ipairs(get(job, 'trials') or {}) do
    if not is_over(get(trial, 'state')) then finish(trial, 'cancelled', nil, 'cancelled with its sweep') end
  end
  search(get(job, 'sweep'))
  local dependents = call('SMEMBERS', key('DEPENDENTS', job))
  table.sort(dependents, function(a, b) return tonumber(a) < tonumber(b) end)
  for _, dependent in ipairs(dependents) do
    if get(dependent, 'state') == 'waiting' then admit(tonumber(dependent)) end
  end
end

local function store_shards(job, shards)
  for _, shard in ipairs(shards) do call('RPUSH', key('SHARDS', job), cjson.encode(shard)) end
end

local function next_step(job)
  local number = add(job, 'step_number', 1)
  local step = current_step(job)
  if not step then return finish(job, 'succeeded') end
  set(job, 'step', step.name)
  if step.name == 'search' then return search(job) end
  if step.name == 'publish' then
    search(get(job, 'sweep'))
    return needs_tracking(job)
  end
  if not step.sharded then return enqueue(new_unit(job, step, 0), number > 1) end

  local total = 0
  for _, shard in ipairs(call('LRANGE', key('SHARDS', job), 0, -1)) do
    total = total + cjson.decode(shard)[2]
  end
  if total == 0 then return next_step(job) end
  set(job, 'progress', { done = 0, total = total, unit = get(job, 'noun') })
  set(job, 'next_shard', 0)
  top_up(job)
end

-- Queue a waiting job once all that it waits for has succeeded. A retried job goes on from the
-- units that it had not committed.
function admit(job)
  local pending = false
  for _, other in ipairs(get(job, 'after')) do
    local state = get(other, 'state')
    if state == 'failed' or state == 'cancelled' then
      local ending = state == 'failed' and 'failed' or 'was cancelled'
      return finish(job, 'failed', 'dependency_failed', 'It needs job ' .. other .. ', which '
        .. ending .. '. To run both again: clfq retry ' .. other .. '; clfq retry ' .. job)
    end
    if state ~= 'succeeded' then pending = other end
  end
  set(job, 'waiting_for', pending and ('job ' .. pending .. ' to succeed') or nil)
  if pending then return end

  change_state(job, 'queued')
  if get(job, 'step_number') == 0 then return next_step(job) end
  if get(job, 'step') == 'publish' then return change_state(job, 'running') end
  for _, unit in ipairs(units_of(job)) do
    unit.failures = {}
    if unit.attempt > 0 then unit.tries = unit.tries + 1 end
    enqueue(unit, false)
  end
  search(job)
end

local function start_clock(job)
  local timeout = get(job, 'timeout')
  if timeout then call('ZADD', key('DEADLINES'), now + math.ceil(timeout * 1000), job) end
end

local function create(fields_json, shards)
  local job = call('INCR', key('LAST_ID'))
  for field, json in pairs(fields_json) do set_json(job, field, json) end
  call('HSET', key('IDS'), get(job, 'uid'), job)
  set(job, 'id', job)
  set(job, 'state', 'waiting')
  set(job, 'submitted_at', now)
  set(job, 'step_number', 0)
  for _, field in ipairs({ 'state', 'kind', 'user', 'experiment' }) do
    call('ZADD', key('INDEX', field, get(job, field)), job, job)
  end
  log(job, 'submitted by ' .. get(job, 'user'))
  for _, other in ipairs(get(job, 'after')) do call('SADD', key('DEPENDENTS', other), job) end
  store_shards(job, shards)
  start_clock(job)
  admit(job)
  return job
end

local function enforce_deadlines()
  for _, job in ipairs(call('ZRANGEBYSCORE', key('DEADLINES'), '-inf', now)) do
    if not is_over(get(job, 'state')) then
      local unit, why = units_of(job)[1], ''
      if unit and unit.state == 'queued' and add(job, 'running_units', 0) == 0 then
        why = ', and was waiting for a ' .. (unit.device == 'gpu' and 'GPU ' or '')
          .. 'worker (see `clfq workers`)'
      end
      finish(job, 'failed', 'timed_out', 'It was not done within its --timeout of '
        .. get(job, 'timeout') .. ' s' .. why .. '. Give it as long again with: clfq retry ' .. job)
    end
  end
end

local function requeue(unit, reason)
  stop(unit)
  log(unit.job, doing(unit) .. ' is queued again: ' .. reason)
  set(unit.job, 'waiting_for', nil)
  enqueue(unit, true)
  if get(unit.job, 'running_units') == 0 and get(unit.job, 'state') == 'running' then
    change_state(unit.job, 'queued')
  end
end

-- A worker that seems to be at fault is kept from the job for a while, if another could run it.
local AVOID_MS = 5 * 60 * 1000

local function avoid(unit)
  local avoided = get(unit.job, 'avoided') or {}
  avoided[unit.worker] = now + AVOID_MS
  set(unit.job, 'avoided', avoided)
end

local function is_for_another(unit, worker)
  local avoided = get(unit.job, 'avoided') or {}
  if (avoided[worker] or 0) < now then return false end
  for _, device in ipairs(route(unit.pool, unit.device) == 'gpu' and { 'gpu' } or { 'gpu', 'cpu' }) do
    for _, other in ipairs(call('ZRANGEBYSCORE', key('SLOTS', unit.pool, device), now, '+inf')) do
      if (avoided[other] or 0) < now then return true end
    end
  end
  return false
end

local function fail_attempt(unit, cause, message)
  unit.failures[cause] = (unit.failures[cause] or 0) + 1
  if unit.failures[cause] >= ATTEMPTS[cause] then return finish(unit.job, 'failed', cause, message) end
  if cause == 'crashed' and unit.failed_on == unit.worker then avoid(unit) end
  unit.failed_on = unit.worker
  unit.tries = unit.tries + 1
  requeue(unit, message)
end

-- Moves ------------------------------------------------------------------------------------------

local moves = {}

function moves.submit(a)
  -- The client repeats a call whose reply was lost.
  local known = call('HGET', key('IDS'), a.uid)
  if known then return tonumber(known) end
  for _, other in ipairs(a.reads) do
    if get(other, 'collected') then return false end
  end
  return create(a.fields_json, a.shards)
end

function moves.claim(a)
  enforce_deadlines()
  local unit = load_unit(a.unit)
  if not unit or unit.state ~= 'queued' then return false end
  local job, sharded = unit.job, unit.step[3]
  if get(job, 'format') > a.format or is_for_another(unit, a.worker) then
    send(unit)
    return 'declined'
  end
  stop(unit)
  unit.state, unit.attempt, unit.worker = 'running', unit.attempt + 1, a.worker
  save_unit(unit)
  call('ZADD', key('LEASES'), now + a.lease_ms, unit.id)
  add(job, 'running_units', 1)
  if get(job, 'state') == 'queued' then change_state(job, 'running') end
  if not get(job, 'started_at') then set(job, 'started_at', now) end
  set(job, 'worker', a.worker)
  set(job, 'attempts', math.max(get(job, 'attempts') or 0, unit.tries))
  if unit.index == 0 or unit.attempt > 1 then
    log(job, doing(unit) .. (unit.attempt > 1 and ' starts again on ' or ' starts on ') .. a.worker)
  end
  if sharded then top_up(job) end
  unit.unit, unit.claimed_at = unit.id, now
  return unit
end

function moves.renew(a)
  local unit = held(a)
  if not unit then return false end
  call('ZADD', key('LEASES'), now + a.lease_ms, unit.id)
  for _, line in ipairs(a.lines) do log(unit.job, line) end
  if a.progress_json and not unit.shard and not get(unit.job, 'trials') then set_json(unit.job, 'progress', a.progress_json) end
  if a.waiting_for or unit.waiting then -- one shard's news must not erase another's
    set(unit.job, 'waiting_for', a.waiting_for)
    unit.waiting = a.waiting_for and true
    save_unit(unit)
  end
  return true
end

function moves.checkpoint(a)
  local unit = held(a)
  if not unit then return false end
  unit.failures.worker_lost = nil
  save_unit(unit)
  set(unit.job, 'checkpoint', a.digest)
  call('SET', key('POINTS', unit.job), a.points_json)
  needs_tracking(unit.job)
  return true
end

function moves.commit(a)
  local unit = held(a)
  if not unit then return false end
  local job = unit.job
  stop(unit)
  call('HDEL', key('UNITS', job), unit.id)
  call('HSET', key('OUTPUTS', job, unit.step[1]), unit.index, a.output_json)
  set(job, 'checkpoint', nil)
  if unit.waiting then set(job, 'waiting_for', nil) end
  if a.points_json then call('SET', key('POINTS', job), a.points_json) end
  if a.result_json then set_json(job, 'result', a.result_json) end
  if next(a.files) then
    local files = get(job, 'files') or {}
    for name, digest in pairs(a.files) do files[name] = digest end
    set(job, 'files', files)
  end
  if unit.shard then
    local progress = get(job, 'progress')
    progress.done = progress.done + unit.shard[2]
    set(job, 'progress', progress)
  end
  if a.progress_json then set_json(job, 'progress', a.progress_json) end
  if a.trials_json then
    local trials = get(job, 'trials') or {}
    for _, fields_json in ipairs(a.trials_json) do table.insert(trials, create(fields_json, {})) end
    if #trials > 0 then set(job, 'trials', trials) end
    if get(job, 'stale') then search(job) end
    return true
  end
  call('HDEL', key('SEARCHES'), job)
  -- A claim tops up the queue, so a step with no units left has no shards left either.
  if call('HLEN', key('UNITS', job)) == 0 then
    store_shards(job, a.shards)
    next_step(job)
  end
  return true
end

function moves.fail(a)
  local unit = held(a)
  if unit then fail_attempt(unit, a.cause, a.message) end
  return unit and true
end

-- The fault lies with the machine: hand the unit on, at no cost, if there is anyone to take it.
function moves.pass_on(a)
  local unit = held(a)
  if not unit then return false end
  avoid(unit)
  if not is_for_another(unit, unit.worker) then return false end
  requeue(unit, unit.worker .. ' cannot run it: ' .. a.reason)
  return true
end

function moves.release(a)
  local unit = held(a)
  if unit then requeue(unit, unit.worker .. ' is shutting down.') end
  return unit and true
end

function moves.patrol(a)
  -- After a gap in the patrols it was Redis that was away, and nobody could renew a lease.
  if now - (call('SET', key('LAST_PATROL'), now, 'GET') or 0) > a.lease_ms / 2 then
    for _, id in ipairs(call('ZRANGE', key('LEASES'), 0, -1)) do
      call('ZADD', key('LEASES'), 'GT', now + a.lease_ms, id)
    end
  end
  for _, id in ipairs(call('ZRANGEBYSCORE', key('LEASES'), '-inf', now)) do
    local unit = load_unit(id)
    if unit.state == 'running' then
      fail_attempt(unit, 'worker_lost', unit.worker .. ' stopped answering.')
    end
  end
  enforce_deadlines()
  for _, job in ipairs(call('HKEYS', key('SEARCHES'))) do -- a new worker should not wait for a trial
    if all_slots(job) ~= tonumber(call('HGET', key('SEARCHES'), job)) then search(job) end
  end
  return now
end

function moves.enforce_deadlines()
  enforce_deadlines()
  return true
end

-- Send again what a worker would have taken by now, had its message arrived. `a.horizons` gives,
-- by rank, the time before which such a message was sent.
function moves.resend(a)
  for _, pool in ipairs(a.pools) do
    for _, device in ipairs({ 'gpu', 'auto', 'cpu' }) do
      if a.gpu or route(pool, device) == 'cpu' then
        for rank, horizon in pairs(a.horizons) do
          local late = call('ZRANGEBYSCORE', key('LANE', pool, device, rank), '-inf', horizon, 'LIMIT', 0, 100)
          for _, id in ipairs(late) do send(load_unit(id)) end
        end
      end
    end
  end
  return #messages
end

function moves.cancel(a)
  if is_over(get(a.job, 'state')) then return false end
  finish(a.job, 'cancelled', nil, 'cancelled by ' .. a.user)
  return true
end

function moves.retry(a)
  if not MOVES[get(a.job, 'state')].waiting or get(a.job, 'collected') then return false end
  change_state(a.job, 'waiting')
  set(a.job, 'error', nil)
  set(a.job, 'avoided', nil)
  set(a.job, 'finished_at', nil)
  if get(a.job, 'step') ~= 'publish' then set(a.job, 'started_at', nil) end
  log(a.job, 'retried by ' .. a.user)
  start_clock(a.job)
  admit(a.job)
  for _, trial in ipairs(get(a.job, 'step') == 'search' and get(a.job, 'trials') or {}) do
    moves.retry({ job = trial, user = a.user })
  end
  return true
end

-- Mark a finished job's blobs as given up, unless an unfinished job waits on it.
function moves.collect(a)
  local sweep = get(a.job, 'sweep') -- which needs its trials for as long as it can go on
  if sweep and get(sweep, 'state') ~= 'succeeded' and not get(sweep, 'collected') then return false end
  if not is_over(get(a.job, 'state')) then return false end
  for _, dependent in ipairs(call('SMEMBERS', key('DEPENDENTS', a.job))) do
    if not is_over(get(dependent, 'state')) then return false end
  end
  if not a.dry_run then set(a.job, 'collected', true) end
  return true
end

-- Take a job whose MLflow run is behind; nobody else is offered it for one lease.
function moves.take_untracked(a)
  local job = call('ZRANGEBYSCORE', key('UNTRACKED'), '-inf', now, 'LIMIT', 0, 1)[1]
  if job then call('ZADD', key('UNTRACKED'), now + a.lease_ms, job) end
  return job and tonumber(job) or false
end

-- The first run or model to be linked to a job is the job's own.
function moves.link(a)
  if not get(a.job, a.field) then
    for field, value in pairs(a.values) do set(a.job, field, value) end
  end
  return get(a.job, a.field)
end

-- The job's run or model has been purged from MLflow, so a new one is needed.
function moves.unlink(a)
  for _, field in ipairs({ 'experiment_id', 'run_id', 'model_id' }) do set(a.job, field, nil) end
  set(a.job, 'tracked_points', 0)
  call('ZADD', key('UNTRACKED'), now + 1000, a.job)
  return true
end

local function is_publishing(job)
  return get(job, 'state') == 'running' and get(job, 'step') == 'publish'
end

function moves.published(a)
  if not is_publishing(a.job) then return false end
  set_json(a.job, 'result', a.result_json)
  next_step(a.job)
  return true
end

function moves.unpublishable(a)
  if is_publishing(a.job) then finish(a.job, 'failed', 'bad_input', a.message) end
  return true
end

function moves.tracked(a)
  set(a.job, 'tracked_points', a.points)
  if get(a.job, 'revision') == a.revision then
    call('ZREM', key('UNTRACKED'), a.job)
  else
    call('ZADD', key('UNTRACKED'), now, a.job)
  end
  return true
end

function moves.postpone_tracking(a)
  call('ZADD', key('UNTRACKED'), now + a.delay_ms, a.job)
  if is_publishing(a.job) then set(a.job, 'waiting_for', a.waiting_for) end
  return true
end

local answer = moves[ARGV[1]](cjson.decode(ARGV[2]))
return { cjson.encode(answer), messages }
