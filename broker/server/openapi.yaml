openapi: 3.0.3
info:
  title: jobpass control API
  version: "1"
  license: {name: Apache-2.0}
  description: |
    Runners exchange an identity for a job's pass and handle; auditors read the record;
    admins revoke. `x-callers` lists who may call each operation: a role, the `handle` of
    the job in the path, a `person`, for whom only their own jobs exist, or `anyone`.

    The gateway (`git_url`, `api_url`, `proxy_url`, `/whoami`, `/tunnel`) shares the address
    and takes only a pass. It speaks git's and the forge's own protocols, and is not
    described here.

paths:
  /v1/jobs:
    post:
      operationId: createJob
      summary: Start a job
      x-callers: [runner, admin]
      security: [{identity: []}]
      requestBody:
        required: true
        content:
          application/json: {schema: {$ref: "#/components/schemas/Request"}}
      responses:
        "201":
          description: The job. Its pass and handle are never shown again.
          content:
            application/json: {schema: {$ref: "#/components/schemas/Issued"}}
        default: {$ref: "#/components/responses/Problem"}
    get:
      operationId: listJobs
      summary: List jobs, newest first
      x-callers: [person, auditor, admin]
      security: [{identity: []}]
      parameters:
        - {name: identity, in: query, schema: {type: string}}
        - {name: subject, in: query, schema: {type: string}}
        - {name: repo, in: query, schema: {type: string}}
        - {name: policy, in: query, schema: {type: string}}
        - {name: prefix, in: query, schema: {type: string}, description: The start of a job's id or name.}
        - {name: live, in: query, schema: {type: boolean}, description: Leave out the jobs that have ended.}
        - {name: since, in: query, schema: {type: string, format: date-time}}
        - {name: until, in: query, schema: {type: string, format: date-time}}
        - {name: cursor, in: query, schema: {type: string}, description: The `next` of the page before.}
        - $ref: "#/components/parameters/limit"
      responses:
        "200":
          description: A page, which may be short or empty. Only the last has no `next`.
          content:
            application/json: {schema: {$ref: "#/components/schemas/JobPage"}}
        default: {$ref: "#/components/responses/Problem"}

  /v1/jobs/{id}:
    parameters: [{$ref: "#/components/parameters/id"}]
    get:
      operationId: showJob
      summary: Read a job's record
      x-callers: [person, handle, auditor, admin]
      security: [{handle: []}, {identity: []}]
      responses:
        "200": {$ref: "#/components/responses/Job"}
        default: {$ref: "#/components/responses/Problem"}
    delete:
      operationId: endJob
      summary: End a job
      description: Idempotent. The pass dies at once; the reply waits up to 8 seconds for the job's credentials to be revoked.
      x-callers: [person, handle, admin]
      security: [{handle: []}, {identity: []}]
      responses:
        "200": {$ref: "#/components/responses/Job"}
        default: {$ref: "#/components/responses/Problem"}

  /v1/jobs/{id}/heartbeat:
    parameters: [{$ref: "#/components/parameters/id"}]
    post:
      operationId: heartbeat
      summary: Keep a job alive
      description: It never extends the job's expiry. Once the job has ended, the status is 410. After a 503, send another soon.
      x-callers: [handle]
      security: [{handle: []}]
      responses:
        "204": {description: The job is live.}
        default: {$ref: "#/components/responses/Problem"}

  /v1/jobs/{id}/additions:
    parameters: [{$ref: "#/components/parameters/id"}]
    post:
      operationId: widenJob
      summary: Give a live job one more thing to read, or more time
      description: Within the `may_allow` and the `ttl` of its policy. Once the job has ended, the status is 410.
      x-callers: [handle, admin]
      security: [{handle: []}, {identity: []}]
      requestBody:
        required: true
        content:
          application/json: {schema: {$ref: "#/components/schemas/Addition"}}
      responses:
        "200": {$ref: "#/components/responses/Job"}
        default: {$ref: "#/components/responses/Problem"}

  /v1/jobs/{id}/wait:
    parameters: [{$ref: "#/components/parameters/id"}]
    get:
      operationId: waitForJob
      summary: Wait for a job's end
      x-callers: [handle]
      security: [{handle: []}]
      responses:
        "200": {$ref: "#/components/responses/Job"}
        "204": {description: The job is still live after at most 25 seconds. Ask again.}
        default: {$ref: "#/components/responses/Problem"}

  /v1/jobs/{id}/receipt:
    parameters: [{$ref: "#/components/parameters/id"}]
    get:
      operationId: receipt
      summary: Get the signed statement of what an ended job was granted and pushed
      description: While the job is live, the status is 409.
      x-callers: [person, handle, auditor, admin]
      security: [{handle: []}, {identity: []}]
      responses:
        "200":
          description: A JWT, signed with the key at /.well-known/jwks.json.
          content:
            application/jwt: {schema: {type: string}}
        default: {$ref: "#/components/responses/Problem"}

  /v1/receipts:
    get:
      operationId: findReceipts
      summary: Find the receipts of the job that pushed a commit, and of those that it built on
      description: >-
        A runner may ask about a repository that a policy gives it. While one of the jobs is live, the status is 409.
      x-callers: [runner, auditor, admin]
      security: [{identity: []}]
      parameters:
        - {name: repo, in: query, required: true, schema: {type: string}, description: The jobs' own or their upstream.}
        - {name: commit, in: query, required: true, schema: {type: string}, description: A branch's tip in full.}
      responses:
        "200":
          description: The JWTs, newest first.
          content:
            application/json:
              schema:
                type: object
                required: [receipts]
                properties: {receipts: {type: array, items: {type: string}}}
        default: {$ref: "#/components/responses/Problem"}

  /v1/revocations:
    post:
      operationId: revokeJobs
      summary: End one job, those that a selector picks, or all
      x-callers: [admin]
      security: [{identity: []}]
      requestBody:
        required: true
        content:
          application/json: {schema: {$ref: "#/components/schemas/Selection"}}
      responses:
        "200":
          description: The jobs that this call ended.
          content:
            application/json: {schema: {$ref: "#/components/schemas/Revocation"}}
        default: {$ref: "#/components/responses/Problem"}

  /v1/locks:
    post:
      operationId: placeLock
      summary: End the selected jobs, and refuse new ones on every replica
      x-callers: [admin]
      security: [{identity: []}]
      requestBody:
        required: true
        content:
          application/json: {schema: {$ref: "#/components/schemas/LockRequest"}}
      responses:
        "201":
          description: The lock, and the jobs that it ended.
          content:
            application/json: {schema: {$ref: "#/components/schemas/Locked"}}
        default: {$ref: "#/components/responses/Problem"}
    get:
      operationId: listLocks
      summary: List the locks in force, oldest first
      x-callers: [auditor, admin]
      security: [{identity: []}]
      responses:
        "200":
          description: The locks.
          content:
            application/json: {schema: {$ref: "#/components/schemas/LockList"}}
        default: {$ref: "#/components/responses/Problem"}

  /v1/locks/{id}:
    parameters: [{$ref: "#/components/parameters/id"}]
    delete:
      operationId: liftLock
      summary: Lift a lock, unless its subject is the caller
      x-callers: [admin]
      security: [{identity: []}]
      responses:
        "200":
          description: The lock that was lifted.
          content:
            application/json: {schema: {$ref: "#/components/schemas/Lock"}}
        default: {$ref: "#/components/responses/Problem"}

  /v1/selectors/check:
    post:
      operationId: checkSelector
      summary: Tell a mistyped selector from one that has no jobs
      x-callers: [auditor, admin]
      security: [{identity: []}]
      requestBody:
        required: true
        content:
          application/json: {schema: {$ref: "#/components/schemas/Selector"}}
      responses:
        "204": {description: "A job on record matches it, or a policy could grant one."}
        default: {$ref: "#/components/responses/Problem"}

  /v1/audit:
    get:
      operationId: audit
      summary: Read the audit log in order
      x-callers: [auditor, admin]
      security: [{identity: []}]
      parameters:
        - {name: after, in: query, schema: {type: integer, minimum: 0}, description: The `next` of the page before.}
        - {name: job, in: query, schema: {type: string}}
        - $ref: "#/components/parameters/limit"
      responses:
        "200":
          description: A page. An empty one means that there is no more yet.
          content:
            application/json: {schema: {$ref: "#/components/schemas/AuditPage"}}
        default: {$ref: "#/components/responses/Problem"}

  /v1/audit/{part}:
    get:
      operationId: auditPart
      summary: What `jobpass report` and `jobpass audit` read
      description: The replies follow the store's types, and are meant for those commands of the same release.
      x-callers: [person, auditor, admin]
      security: [{identity: []}]
      parameters:
        - name: part
          in: path
          required: true
          schema: {type: string, enum: [status, records, record, events, checkpoint, receipt, key, keys]}
      responses:
        "200":
          description: The part.
          content:
            application/json: {schema: {}}
        default: {$ref: "#/components/responses/Problem"}

  /v1/logins:
    get:
      operationId: listLogins
      summary: Where people sign in
      x-callers: [anyone]
      responses:
        "200":
          description: One entry for each issuer and audience.
          content:
            application/json:
              schema: {type: object, properties: {logins: {type: array, items: {$ref: "#/components/schemas/Login"}}}}
        default: {$ref: "#/components/responses/Problem"}

  /v1/caller:
    get:
      operationId: describeCaller
      summary: Who the credential stands for
      x-callers: [runner, auditor, admin]
      security: [{identity: []}]
      responses:
        "200":
          description: The caller.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Caller"}
        default: {$ref: "#/components/responses/Problem"}

  /v1/explanations:
    post:
      operationId: explain
      summary: Which policy a caller would get, or which condition fails
      x-callers: [runner, auditor, admin]
      security: [{identity: []}]
      requestBody:
        required: true
        content:
          application/json: {schema: {$ref: "#/components/schemas/Question"}}
      responses:
        "200":
          description: A verdict for each policy that the caller may know of.
          content:
            application/json:
              schema: {type: object, properties: {verdicts: {type: array, items: {$ref: "#/components/schemas/Verdict"}}}}
        default: {$ref: "#/components/responses/Problem"}

  /oauth/token:
    post:
      operationId: oauthToken
      summary: Exchange an identity for a pass (RFC 8693)
      description: The identity is `subject_token`. The job has no handle and no heartbeats; it ends by expiry or at /oauth/revoke.
      x-callers: [runner, admin]
      requestBody:
        required: true
        content:
          application/x-www-form-urlencoded:
            schema:
              type: object
              required: [grant_type, subject_token, subject_token_type]
              properties:
                grant_type: {type: string, enum: ["urn:ietf:params:oauth:grant-type:token-exchange"]}
                subject_token: {type: string, description: An OIDC token or a runner's key.}
                subject_token_type:
                  type: string
                  enum:
                    - urn:ietf:params:oauth:token-type:jwt
                    - urn:ietf:params:oauth:token-type:id_token
                    - urn:ietf:params:oauth:token-type:access_token
                resource: {type: string, description: The repository's clone URL.}
                audience: {type: string, description: "The repository as owner/name, if there is no resource."}
                repo: {type: string, description: "The repository in either form, where a client fixes the other two."}
                scope: {type: string, description: "policy:NAME, where several policies match."}
                ttl: {type: string}
                branch: {type: string}
      responses:
        "200":
          description: The pass, as `access_token`.
          content:
            application/json: {schema: {$ref: "#/components/schemas/Exchanged"}}
        default: {$ref: "#/components/responses/OAuthError"}

  /oauth/revoke:
    post:
      operationId: oauthRevoke
      summary: End the job of a pass (RFC 7009)
      x-callers: [anyone]
      requestBody: {$ref: "#/components/requestBodies/Pass"}
      responses:
        "200": {description: "The pass is dead, or never was one."}
        default: {$ref: "#/components/responses/OAuthError"}

  /oauth/introspect:
    post:
      operationId: oauthIntrospect
      summary: Describe a pass (RFC 7662)
      x-callers: [auditor, admin]
      security: [{identity: []}]
      requestBody: {$ref: "#/components/requestBodies/Pass"}
      responses:
        "200":
          description: For a pass that is not live, only `active`.
          content:
            application/json: {schema: {$ref: "#/components/schemas/Introspection"}}
        default: {$ref: "#/components/responses/OAuthError"}

  /.well-known/jwks.json:
    get:
      operationId: publicKeys
      summary: The key that verifies receipts and checkpoints
      x-callers: [anyone]
      responses:
        "200":
          description: A JSON Web Key Set.
          content:
            application/json:
              schema: {type: object, required: [keys], properties: {keys: {type: array, items: {type: object}}}}

  /openapi.yaml:
    get:
      operationId: openAPI
      summary: This file
      x-callers: [anyone]
      responses:
        "200": {description: This file.}

  /healthz:
    get:
      operationId: healthy
      summary: Whether the process answers
      x-callers: [anyone]
      responses:
        "200": {description: It does.}

  /readyz:
    get:
      operationId: ready
      summary: Whether the store answers and takes writes, the disk has room, and the server is neither stopping nor overloaded
      x-callers: [anyone]
      parameters:
        - name: exclude
          in: query
          description: For a load balancer that sends nothing on when no replica is ready.
          schema: {type: string, enum: [overload]}
      responses:
        "200": {description: The server can take requests.}
        default: {$ref: "#/components/responses/Problem"}

  /metrics:
    get:
      operationId: metrics
      summary: Prometheus metrics
      x-callers: [anyone]
      responses:
        "200": {description: "Counts, with no name of a repository, an identity or a job."}

components:
  securitySchemes:
    identity: {type: http, scheme: bearer, description: A configured key or an OIDC token.}
    handle: {type: http, scheme: bearer, description: The handle of the job in the path.}

  parameters:
    id: {name: id, in: path, required: true, schema: {type: string}}
    limit: {name: limit, in: query, schema: {type: integer, minimum: 0, default: 100}, description: Above 1000 it counts as 1000.}

  requestBodies:
    Pass:
      required: true
      content:
        application/x-www-form-urlencoded:
          schema: {type: object, required: [token], properties: {token: {type: string}, token_type_hint: {type: string}}}

  responses:
    Job:
      description: The job's record.
      content:
        application/json: {schema: {$ref: "#/components/schemas/Job"}}
    Problem:
      description: |
        RFC 9457. 400 a malformed request; 401 an unknown caller; 403 the wrong role, or no policy;
        404 no such job, repository or branch; 408 and 413 a slow or large body; 410 an ended job;
        429 a rate or a cap; 502 the forge or Vault failed; 503 the store or an issuer does not answer.
      content:
        application/problem+json: {schema: {$ref: "#/components/schemas/Problem"}}
    OAuthError:
      description: RFC 6749, section 5.2.
      content:
        application/json:
          schema:
            type: object
            required: [error, error_description]
            properties: {error: {type: string}, error_description: {type: string}}

  schemas:
    Login:
      type: object
      required: [identity, issuer, client_id]
      properties:
        identity: {type: string}
        issuer: {type: string}
        client_id: {type: string}
        published_secret: {type: string}
        scopes: {type: array, items: {type: string}}
        redirect_url: {type: string}
    Caller:
      type: object
      required: [roles, policies]
      properties:
        subject: {type: string}
        roles: {type: object, additionalProperties: {type: string}, description: The identity's name for each role.}
        policies: {type: array, items: {type: string}}
    Question:
      type: object
      description: Only an auditor or admin may give identity or claims. Without both it is about the caller.
      properties:
        repo: {type: string}
        policy: {type: string}
        identity: {type: string}
        claims: {type: object, additionalProperties: {type: array, items: {type: string}}}
    Verdict:
      type: object
      required: [policy, identity, matches]
      properties:
        policy: {type: string}
        identity: {type: string}
        matches: {type: boolean}
        failure: {type: string}
        outranked_by: {type: string, description: The earlier policy that a person gets unless they name this one.}
    Request:
      type: object
      additionalProperties: false
      properties:
        repo: {type: string, description: "owner/name or a clone URL. Required, unless resume is given."}
        ttl:
          description: At most the policy's, as in "30m", or a number of seconds.
          oneOf: [{type: string}, {type: integer}]
        name: {type: string, description: "For a person. It also names a fresh branch, which must not exist."}
        policy: {type: string, description: Needed where several policies match.}
        branch: {type: string, description: An existing branch under the prefix to continue.}
        labels: {$ref: "#/components/schemas/Labels"}
        heartbeat:
          description: The silence that ends the job, as ttl is written; true is 30 seconds.
          oneOf: [{type: string}, {type: integer}, {type: boolean}]
        isolation: {$ref: "#/components/schemas/Isolation"}
        upstream: {type: string, description: "Where a fork's pull requests go, or none. Left out, the policy decides."}
        issue: {type: integer, description: The one issue on which the job may comment.}
        ref: {type: string, description: "The branch, tag or full commit id whose lock files count for the job."}
        resume: {type: string, description: An ended job of the same caller whose branches the new one inherits.}
        fresh: {type: boolean, description: Declines the conversations and caches that keep_home would share.}
    Addition:
      type: object
      description: One of url, repo and time.
      properties:
        url: {type: string, description: "A prefix for GET and HEAD, or with registry the registry's address."}
        registry: {type: string}
        downloads: {type: array, items: {type: string}, description: Only under the built-in policy.}
        addresses: {type: array, items: {type: string}, description: Only under the built-in policy.}
        repo: {type: string, description: Another repository to fetch.}
        time: {type: string, description: 'By how much the expiry is put off, as in "30m".'}
    Issued:
      type: object
      required: [id, pass, sandbox_pass, handle, expires_at, git_url, api_url, proxy_url, ca_pem, grant, branch]
      properties:
        id: {type: string}
        pass: {type: string, pattern: "^jp_[0-9A-Za-z]{49}$", description: Works wherever the gateway can be reached.}
        sandbox_pass:
          type: string
          pattern: "^jp_[0-9A-Za-z]{49}$"
          description: >-
            For a sandbox whose connections the runner carries to /tunnel with `pass`.
            It stands for the pass on those connections, and opens nothing anywhere else.
        handle: {type: string, pattern: "^jph_[0-9A-Za-z]{49}$", description: For the runner alone.}
        expires_at: {type: string, format: date-time}
        git_url: {type: string}
        api_url: {type: string}
        proxy_url: {type: string}
        ca_pem: {type: string, description: The certificate to trust behind proxy_url.}
        grant: {$ref: "#/components/schemas/Grant"}
        branch: {type: string, description: "The branch that the job continues, or a fresh name under the prefix."}
        locked_commit: {type: string, description: "The commit whose lock files hold the job, if a rule is locked."}
        holdings: {type: object, description: The branches and pull requests that the job starts with.}
        heartbeat: {type: string}
        env: {$ref: "#/components/schemas/Variables"}
    Exchanged:
      type: object
      required: [access_token, issued_token_type, token_type, expires_in, scope, job_id]
      properties:
        access_token: {type: string}
        issued_token_type: {type: string}
        token_type: {type: string, enum: [Bearer]}
        expires_in: {type: integer}
        scope: {type: string}
        job_id: {type: string}
        branch: {type: string}
        git_url: {type: string}
        api_url: {type: string}
        proxy_url: {type: string}
        ca_pem: {type: string}
        env: {$ref: "#/components/schemas/Variables"}
    Introspection:
      type: object
      required: [active]
      properties:
        active: {type: boolean}
        token_type: {type: string}
        scope: {type: string}
        client_id: {type: string, description: The identity's name.}
        sub: {type: string}
        aud: {type: string, description: The repository.}
        jti: {type: string, description: The job's id.}
        iat: {type: integer}
        exp: {type: integer}
        grant: {$ref: "#/components/schemas/Grant"}
    Job:
      type: object
      required: [id, identity, grant, created_at, expires_at]
      properties:
        id: {type: string}
        name: {type: string}
        resumes: {type: string}
        additions:
          type: array
          description: What the job was given while it ran. Its grant and expires_at include them.
          items:
            allOf:
              - $ref: "#/components/schemas/Addition"
              - {type: object, properties: {at: {type: string, format: date-time}, by: {type: string}}}
        activity:
          type: object
          description: The latest thing that the broker saw the job do, in words for a person.
          properties: {at: {type: string, format: date-time}, what: {type: string}}
        identity: {type: string}
        subject: {type: string, description: "The person, where the identity says which claim names one."}
        claims: {type: object, additionalProperties: {type: array, items: {type: string}}}
        labels: {$ref: "#/components/schemas/Labels"}
        isolation: {$ref: "#/components/schemas/Isolation"}
        grant: {$ref: "#/components/schemas/Grant"}
        created_at: {type: string, format: date-time}
        expires_at: {type: string, format: date-time}
        ended_at: {type: string, format: date-time}
        end_reason: {type: string, enum: [finished, expired, abandoned, revoked, aborted]}
        ended_by: {type: string}
        end_detail: {type: string}
        branches:
          type: array
          items: {type: object, properties: {ref: {type: string}, tip: {type: string}}}
        pull_requests:
          type: array
          items: {type: object, properties: {number: {type: integer}, head: {type: string}, url: {type: string}}}
        pushes: {type: integer}
        ci_files:
          description: The first files that the pushes changed and CI runs.
          type: array
          items: {type: string}
        signatures: {type: integer, description: Commits that the broker signed.}
        evidence:
          description: The attempts to put a check or status on the commits that the job left.
          type: array
          items:
            type: object
            properties: {repo: {type: string}, commit: {type: string}, result: {type: string}, detail: {type: string}}
        lock_files:
          type: object
          properties: {commit: {type: string}, files: {type: array, items: {type: string}}, problem: {type: string}}
        new_packages:
          description: Those that the job downloaded and its lock files lack, each as "KIND NAME@VERSION".
          type: array
          items: {type: string}
        unnamed_packages: {type: integer, description: Downloads of further ones.}
        refusals:
          type: array
          items:
            allOf: [{$ref: "#/components/schemas/Refusal"}, {type: object, properties: {count: {type: integer}}}]
        usage: {$ref: "#/components/schemas/Usage"}
        credentials: {type: array, items: {$ref: "#/components/schemas/Credential"}}
    Usage:
      type: object
      properties:
        forge_requests: {type: integer}
        sent: {type: integer}
        received: {type: integer}
        large_files: {type: integer}
        input_tokens: {type: integer}
        output_tokens: {type: integer}
        may_be_short: {type: boolean, description: A broker stopped before it had stored its last counts.}
    Credential:
      type: object
      required: [kind, scope, fate]
      properties:
        kind: {type: string, enum: [forge, lease, egress, session]}
        scope: {type: string}
        fate: {type: string, enum: [live, pending, revoked, expired, shared, lapses, unknown]}
        expires_at: {type: string, format: date-time}
        revoked_at: {type: string, format: date-time}
        error: {type: string, description: Why the last attempt to revoke it failed.}
    JobPage:
      type: object
      required: [jobs]
      properties:
        jobs: {type: array, items: {$ref: "#/components/schemas/Job"}}
        next: {type: string}
    AuditPage:
      type: object
      required: [events, next]
      properties:
        events:
          type: array
          items: {type: object, required: [log, seq, time, type, data, prev, hash]}
        next: {type: integer}
    Selector:
      type: object
      additionalProperties: false
      description: Set all, or any of the rest, which narrow each other. One that can match nothing is a 400.
      properties: &selector
        all: {type: boolean}
        subject: {type: string}
        identity: {type: string}
        repo: {type: string}
        policy: {type: string}
    LockRequest:
      type: object
      additionalProperties: false
      required: [reason]
      properties:
        <<: *selector
        reason: {type: string, description: "It goes on record, and whoever is refused reads it."}
        for: {type: string, description: 'How long the lock holds, as in "2h". Left out, until it is lifted.'}
    Lock:
      type: object
      required: [id, reason, by, created_at]
      properties: &lock
        <<: *selector
        id: {type: string}
        reason: {type: string}
        by: {type: string}
        created_at: {type: string, format: date-time}
        expires_at: {type: string, format: date-time}
    Locked:
      type: object
      required: [id, reason, by, created_at, jobs]
      properties:
        <<: *lock
        jobs: {type: array, items: {type: string}}
    LockList:
      type: object
      required: [locks]
      properties:
        locks: {type: array, items: {$ref: "#/components/schemas/Lock"}}
    Selection:
      type: object
      additionalProperties: false
      properties:
        <<: *selector
        job: {type: string}
    Revocation:
      type: object
      required: [jobs]
      properties:
        jobs: {type: array, items: {type: string}}
    Problem:
      type: object
      required: [title, status, detail]
      properties:
        type: {type: string}
        title: {type: string}
        status: {type: integer}
        detail: {type: string, description: The cause and the fix.}
        refusal: {$ref: "#/components/schemas/Refusal"}
    Refusal:
      type: object
      required: [rule, action, reason]
      properties:
        rule: {type: string}
        action: {type: string}
        target: {type: string}
        reason: {type: string}
        hint: {type: string}
    Grant:
      type: object
      description: The policy's settings, narrowed by the request, with every default filled in.
      required: [policy, policy_hash, forge, repo, branch_prefix, ttl]
    Isolation: {type: string, enum: [process, container, kernel]}
    Labels: {type: object, maxProperties: 64, additionalProperties: {type: string}}
    Variables: {type: object, additionalProperties: {type: string}, description: The variables of the grant's Vault leases.}
