#!lua flags=allow-oom
-- The job store's steps, format version 1. Times are in seconds since the epoch.
--
--   job:ID          a hash: the columns of the SQLite file, and the dispatcher that runs it
--   chunks:ID       a list
--   queue:POOL      ids by their numbers; running:POOL is a set of ids
--   keys:POOL       ids by idempotency key
--   counts:POOL     a hash
--   expiry          ids by when they time out or are deleted, unless a webhook is due
--   notices         ids by when their webhook is due
--   secrets, format, number
--
-- Each call returns its result and the new counts, and tells the other dispatchers of changes.

local FORMAT = 1
local ORPHANED_AFTER = 600 -- A running job times out in its dispatcher, if there is any.
local OUTLIVED = '"it had not ended within its ttl"'
local COUNTS = {
  'queued', 'low_priority', 'running', 'completed', 'failed', 'cancelled', 'timed_out', 'retried',
}

local channels, me, fence, name = ARGV[1], ARGV[2], ARGV[3], ARGV[4]
local MEMBERS, prefix = KEYS[1] .. 'members', KEYS[1] .. 'jobs:'
local EXPIRY, NOTICES = prefix .. 'expiry', prefix .. 'notices'
local news, changed = {}, {}

local function get(id, ...) return unpack(redis.call('HMGET', prefix .. 'job:' .. id, ...)) end
local function set(id, ...) redis.call('HSET', prefix .. 'job:' .. id, ...) end
local function unset(id, ...) redis.call('HDEL', prefix .. 'job:' .. id, ...) end
local function is_final(status) return status ~= 'IN_QUEUE' and status ~= 'IN_PROGRESS' end
local function tell(kind, pool, id) news[#news + 1] = { kind, pool, id } end

local function count(pool, what, change)
  redis.call('HINCRBY', prefix .. 'counts:' .. pool, what, change)
  changed[pool] = true
end

local function counts_of(pool)
  local found = redis.call('HMGET', prefix .. 'counts:' .. pool, unpack(COUNTS))
  for at = 1, #COUNTS do found[at] = tonumber(found[at]) or 0 end
  return found
end

local function is_full(pool, limit)
  local counts = counts_of(pool)
  return counts[1] + counts[3] >= tonumber(limit)
end

local function status_of(pool, id)
  local its_pool, status = get(id, 'pool', 'status')
  return its_pool == pool and status
end

local function is_claimed(id, claimed)
  local status, its_fence = get(id, 'status', 'fence')
  return status == 'IN_PROGRESS' and its_fence == claimed
end

-- Enter the job in the index and the counts of its status, or with -1 take it out.
local function list(id, sign)
  local pool, status, number, low = get(id, 'pool', 'status', 'number', 'low_priority')
  if status == 'IN_QUEUE' then
    local queue = prefix .. 'queue:' .. pool
    if sign > 0 then redis.call('ZADD', queue, number, id) else redis.call('ZREM', queue, id) end
    count(pool, 'queued', sign)
    if low == '1' then count(pool, 'low_priority', sign) end
  elseif status == 'IN_PROGRESS' then
    redis.call(sign > 0 and 'SADD' or 'SREM', prefix .. 'running:' .. pool, id)
    count(pool, 'running', sign)
  end
  return pool
end

local function move(id, status, expires)
  list(id, -1)
  set(id, 'status', status, 'expires', expires)
  redis.call('ZADD', EXPIRY, expires, id)
  return list(id, 1)
end

local function queue_again(id, is_a_retry)
  local submitted, ttl = get(id, 'submitted', 'ttl')
  unset(id, 'started', 'ended', 'worker', 'holder', 'unread', 'output', 'error')
  redis.call('DEL', prefix .. 'chunks:' .. id)
  local pool = move(id, 'IN_QUEUE', submitted + ttl)
  if is_a_retry then count(pool, 'retried', 1) end
  tell('queued', pool, id)
end

-- An output or error is JSON, so an empty one stands for none.
local function finish(id, status, output, error, now)
  local result_ttl, webhook = get(id, 'result_ttl', 'webhook')
  local pool = move(id, status, now + result_ttl)
  set(id, 'ended', now)
  unset(id, 'output', 'error', 'holder')
  if output ~= '' then set(id, 'output', output) end
  if error ~= '' then set(id, 'error', error) end
  if status == 'COMPLETED' or status == 'CANCELLED' then unset(id, 'input', 's3_config') end
  if webhook then
    redis.call('ZREM', EXPIRY, id)
    redis.call('ZADD', NOTICES, now, id)
  end
  count(pool, status:lower(), 1)
  tell('ended', pool, id)
end

local function create(pool, id, ...)
  set(id, 'pool', pool, 'number', redis.call('INCR', prefix .. 'number'), ...)
  redis.call('SETNX', prefix .. 'format', FORMAT)
  local key, expires = get(id, 'key', 'expires')
  if key then redis.call('HSETNX', prefix .. 'keys:' .. pool, key, id) end
  redis.call('ZADD', EXPIRY, expires, id)
  list(id, 1)
  tell('queued', pool, id)
end

-- The flag above lets old jobs end in a full store. New ones must not add to it.
local function has_room()
  local memory = redis.call('INFO', 'memory')
  local most = tonumber(memory:match('\nmaxmemory:(%d+)'))
  return most == 0 or tonumber(memory:match('\nused_memory:(%d+)')) < most
end

local steps = {}

function steps.counts() return false end

-- For callers

function steps.add(pool, id, limit, checks_room, key, digest, ...)
  local earlier = key ~= '' and redis.call('HGET', prefix .. 'keys:' .. pool, key)
  if earlier then
    local status, its_digest = get(earlier, 'status', 'digest')
    if status then return its_digest == digest and { earlier, status } or 'KeyReused' end
    redis.call('HDEL', prefix .. 'keys:' .. pool, key)
  end
  if is_full(pool, limit) then return 'TooManyJobs' end
  if checks_room == '1' and not has_room() then return 'NoRoom' end
  create(pool, id, ...)
  return { id, 'IN_QUEUE' }
end

function steps.report(pool, id)
  return status_of(pool, id)
    and { get(id, 'status', 'submitted', 'started', 'ended', 'attempts', 'worker', 'output', 'error') }
end

function steps.take_chunks(pool, id)
  local status = status_of(pool, id)
  if not status then return false end
  local chunks = redis.call('LRANGE', prefix .. 'chunks:' .. id, 0, -1)
  redis.call('DEL', prefix .. 'chunks:' .. id)
  unset(id, 'unread')
  return { status, chunks }
end

function steps.cancel(pool, id, now)
  local status = status_of(pool, id)
  if not status or is_final(status) then return status end
  finish(id, 'CANCELLED', '', '', now)
  return 'CANCELLED'
end

function steps.retry(pool, id, limit, now)
  local status = status_of(pool, id)
  if status == 'FAILED' or status == 'TIMED_OUT' then
    if is_full(pool, limit) then return 'TooManyJobs' end
    set(id, 'submitted', now, 'attempts', 0, 'webhook_tries', 0)
    redis.call('ZREM', NOTICES, id)
    queue_again(id, true)
  end
  return status
end

function steps.purge(pool, most, before, now)
  local purged, passed = {}, 0
  while #purged < tonumber(most) do
    local id = redis.call('ZRANGE', prefix .. 'queue:' .. pool, passed, passed)[1]
    if not id then break end
    local submitted = get(id, 'submitted')
    if submitted and tonumber(submitted) <= tonumber(before) then
      finish(id, 'CANCELLED', '', '', now)
      purged[#purged + 1] = id
    else
      passed = passed + 1
    end
  end
  return purged
end

-- For running jobs

function steps.front(pool, most)
  local jobs, queue = {}, prefix .. 'queue:' .. pool
  for _, id in ipairs(redis.call('ZRANGE', queue, 0, most - 1)) do
    local job = { id, get(id, 'submitted', 'low_priority', 'attempts') }
    if job[2] then
      jobs[#jobs + 1] = job
    else -- The store has evicted it.
      redis.call('ZREM', queue, id)
      count(pool, 'queued', -1)
    end
  end
  return jobs
end

function steps.begin(_, id, worker, now)
  local status, expires, timeout = get(id, 'status', 'expires', 'timeout')
  if status ~= 'IN_QUEUE' then return false end
  if tonumber(expires) <= tonumber(now) then
    finish(id, 'TIMED_OUT', '', OUTLIVED, now)
    return false
  end
  tell('begun', move(id, 'IN_PROGRESS', now + timeout + ORPHANED_AFTER), id)
  set(id, 'started', now, 'worker', worker, 'holder', me)
  redis.call('HINCRBY', prefix .. 'job:' .. id, 'fence', 1)
  redis.call('HINCRBY', prefix .. 'job:' .. id, 'attempts', 1)
  return { get(id, 'fence', 'attempts', 'started', 'timeout', 'input', 's3_config') }
end

-- Take over the running jobs: all, or those whose dispatcher is gone. Its claims then lapse.
function steps.take_over(pool, which)
  local jobs = {}
  for _, id in ipairs(redis.call('SMEMBERS', prefix .. 'running:' .. pool)) do
    local status, holder = get(id, 'status', 'holder')
    local is_held = holder and redis.call('HEXISTS', MEMBERS, holder) == 1
    if status and (holder == me or which == 'all' or not is_held) then
      if holder ~= me then
        set(id, 'holder', me)
        redis.call('HINCRBY', prefix .. 'job:' .. id, 'fence', 1)
      end
      jobs[#jobs + 1] = { id, get(id, 'worker', 'fence', 'attempts', 'started', 'timeout') }
    end
  end
  return jobs
end

function steps.note_progress(_, id, claimed, output)
  if is_claimed(id, claimed) then set(id, 'output', output) end
end

function steps.add_chunks(_, id, claimed)
  if not is_claimed(id, claimed) then return 0 end
  local size = 0
  for at = 8, #ARGV do
    redis.call('RPUSH', prefix .. 'chunks:' .. id, ARGV[at])
    size = size + #ARGV[at]
  end
  return redis.call('HINCRBY', prefix .. 'job:' .. id, 'unread', size)
end

function steps.finish(_, id, claimed, status, output, error, now)
  if is_claimed(id, claimed) then finish(id, status, output, error, now) end
end

function steps.requeue(_, id, claimed, counted)
  if not is_claimed(id, claimed) then return end
  if counted == '0' then redis.call('HINCRBY', prefix .. 'job:' .. id, 'attempts', -1) end
  queue_again(id, counted == '1')
end

-- For upkeep

function steps.sweep(_, most, now)
  local due, timed_out = redis.call('ZRANGE', EXPIRY, '-inf', now, 'BYSCORE', 'LIMIT', 0, most), {}
  local numbers = {}
  for _, id in ipairs(due) do numbers[id] = tonumber((get(id, 'number'))) or 0 end
  table.sort(due, function(one, other) return numbers[one] < numbers[other] end)
  for _, id in ipairs(due) do
    local pool, status, key = get(id, 'pool', 'status', 'key')
    if status and not is_final(status) then
      finish(id, 'TIMED_OUT', '', OUTLIVED, now)
      timed_out[#timed_out + 1] = { pool, id }
    else
      if key and redis.call('HGET', prefix .. 'keys:' .. pool, key) == id then
        redis.call('HDEL', prefix .. 'keys:' .. pool, key)
      end
      redis.call('DEL', prefix .. 'job:' .. id, prefix .. 'chunks:' .. id)
      redis.call('ZREM', EXPIRY, id)
    end
  end
  return { timed_out, #due }
end

function steps.notices(_, most, now)
  local notices = {}
  for _, id in ipairs(redis.call('ZRANGE', NOTICES, '-inf', now, 'BYSCORE', 'LIMIT', 0, most)) do
    local notice = { id, get(id, 'pool', 'webhook', 'webhook_tries') }
    if notice[2] then notices[#notices + 1] = notice else redis.call('ZREM', NOTICES, id) end
  end
  return notices
end

function steps.postpone_notice(_, id, due)
  local expires = redis.call('ZSCORE', NOTICES, id) and get(id, 'expires')
  if not expires then return end
  redis.call('HINCRBY', prefix .. 'job:' .. id, 'webhook_tries', 1)
  if due == '' then
    redis.call('ZREM', NOTICES, id)
    redis.call('ZADD', EXPIRY, expires, id)
  else
    redis.call('ZADD', NOTICES, due, id)
  end
end

function steps.secret(_, secret_name, otherwise)
  redis.call('HSETNX', prefix .. 'secrets', secret_name, otherwise)
  return redis.call('HGET', prefix .. 'secrets', secret_name)
end

-- For moving a file's jobs in. A job that is here already stays as it is.

function steps.put(pool, id, webhook_due, fields)
  if get(id, 'status') then return 0 end
  if not has_room() then return 'NoRoom' end
  local chunks_at = 9 + tonumber(fields)
  create(pool, id, unpack(ARGV, 9, chunks_at - 1))
  for at = chunks_at, #ARGV do redis.call('RPUSH', prefix .. 'chunks:' .. id, ARGV[at]) end
  if webhook_due ~= '' then
    redis.call('ZREM', EXPIRY, id)
    redis.call('ZADD', NOTICES, webhook_due, id)
  end
  return 1
end

function steps.raise_totals(pool, ...)
  local has = counts_of(pool)
  for at, total in ipairs({ ... }) do
    count(pool, COUNTS[at + 3], math.max(total - has[at + 3], 0))
  end
end

local format = tonumber(redis.call('GET', prefix .. 'format')) or FORMAT
if format > FORMAT then
  local words = 'FORMAT its jobs have format %d, and this snakeline reads only up to %d; upgrade it'
  return redis.error_reply(words:format(format, FORMAT))
end
if (name == 'begin' or name == 'take_over') and redis.call('HGET', MEMBERS, me) ~= fence then
  return redis.error_reply('FENCED this dispatcher is no longer a member')
end

local result = steps[name](unpack(ARGV, 5, math.min(#ARGV, 64))) or false
local counts = {}
if name == 'counts' then changed[ARGV[5]] = true end
for pool in pairs(changed) do counts[#counts + 1] = { pool, counts_of(pool) } end
for _, member in ipairs(#news > 0 and redis.call('HKEYS', MEMBERS) or {}) do
  if member ~= me then
    redis.call('PUBLISH', channels .. 'jobs:' .. member, cjson.encode({ news, counts }))
  end
end
return { result, counts }
