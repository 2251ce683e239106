# One public host. Copy env.example to .env, fill it in, and run `docker compose up -d`.
name: talkover
services:
  talkover:
    build:
      context: ..
      dockerfile: docker/Dockerfile
    env_file: .env
    environment:
      TALKOVER_PUBLIC_URL: https://${DOMAIN:?}
      TALKOVER_ADVERTISE_IP: ${PUBLIC_IP:?}
      TALKOVER_UDP_PORTS: 40000-40099
      TALKOVER_DATABASE_URL: postgresql://talkover:${POSTGRES_PASSWORD:?}@postgres/talkover
      TALKOVER_TURN_URL: turn:${DOMAIN}:3478,turn:${DOMAIN}:3478?transport=tcp
      TALKOVER_TURN_SECRET: ${TURN_SECRET:?}
      TALKOVER_DRAIN_S: "600"
    ports:
      - 40000-40099:40000-40099/udp
    volumes:
      - home:/home/talkover
    depends_on:
      postgres:
        condition: service_healthy
    init: true
    stop_grace_period: 11m
    restart: unless-stopped

  caddy:
    image: caddy:2
    command: caddy reverse-proxy --from ${DOMAIN} --to talkover:8080
    ports:
      - 80:80
      - 443:443
    volumes:
      - caddy:/data
    restart: unless-stopped

  coturn:
    image: coturn/coturn:4
    network_mode: host
    command:
      - -n
      - --log-file=stdout
      - --use-auth-secret
      - --static-auth-secret=${TURN_SECRET}
      - --realm=${DOMAIN}
      - --external-ip=${PUBLIC_IP}
      - --min-port=49160
      - --max-port=49560
      - --no-tcp-relay
      - --no-cli
      # It relays to talkover's address, and to no other.
      - --denied-peer-ip=0.0.0.0-255.255.255.255
      - --denied-peer-ip=::-ffff:ffff:ffff:ffff:ffff:ffff:ffff:ffff
      - --allowed-peer-ip=${PUBLIC_IP}
    restart: unless-stopped

  postgres:
    image: postgres:17
    environment:
      POSTGRES_USER: talkover
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD}
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=talkover]
      interval: 5s
    volumes:
      - postgres:/var/lib/postgresql/data
    restart: unless-stopped

volumes:
  home:
  caddy:
  postgres:
