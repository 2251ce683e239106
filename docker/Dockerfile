FROM python:3.14-slim
RUN useradd --create-home --uid 10001 talkover
COPY . /src
RUN pip install --no-cache-dir "/src[postgres,s3,otel,twilio]" && rm -r /src
USER 10001
ENV HOME=/home/talkover TALKOVER_HOST=0.0.0.0 TALKOVER_LOG_FORMAT=json
WORKDIR /home/talkover
# Models, and by default conversations, live under the home folder.
VOLUME /home/talkover
EXPOSE 8080
# The first start downloads the models before it listens.
HEALTHCHECK --start-period=15m CMD ["python", "-c", "import urllib.request as u; u.urlopen('http://127.0.0.1:8080/healthz', timeout=3)"]
ENTRYPOINT ["talkover"]
CMD ["serve"]
