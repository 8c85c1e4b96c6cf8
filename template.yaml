AWSTemplateFormatVersion: "2010-09-09"
Transform: AWS::Serverless-2016-10-31
Description: spotrl, a serverless coordinator for reinforcement learning on SageMaker spot machines

Parameters:
  AllowedInstanceTypes:
    Type: CommaDelimitedList
    Default: ml.c5.*,ml.c6i.*,ml.c7i.*,ml.m5.*,ml.m6i.*,ml.g4dn.xlarge,ml.g4dn.2xlarge,ml.g5.xlarge,ml.g5.2xlarge
    Description: The instance types that a spec may name. A * matches anything.
  MaxInstancesPerRun:
    Type: Number
    Default: 16
    MinValue: 1
  MaxRunHours:
    Type: Number
    Default: 240
    MinValue: 1
    Description: A run is stopped this long after it starts or resumes.
  MaxConcurrentRuns:
    Type: Number
    Default: 5
    MinValue: 1
    Description: How many runs may hold machines at once. The rest wait in order, unbilled.
  AllowedRegistries:
    Type: String
    Default: ""
    Description: ECR registry hosts whose images a spec may name, with commas between them.
  InputBuckets:
    Type: CommaDelimitedList
    Default: ""
    Description: Other buckets that a spec's inputs may name.
  KmsKeyArn:
    Type: String
    Default: ""
    AllowedPattern: (arn:[\w-]+:kms:[\w-]+:\d{12}:key/[\w-]+)?
    Description: Your own key. Without one, AWS manages the keys.
  KmsKeyScope:
    Type: String
    Default: bucket
    AllowedValues: [bucket, all-but-repository, all]
    Description: Also volumes, the functions' log and the topic. Only a new stack can take `all`.
  SubnetIds:
    Type: String
    Default: ""
    Description: Your own subnets, with commas between them. Without them, the stack makes a VPC.
  SecurityGroupIds:
    Type: String
    Default: ""
    Description: Goes with SubnetIds. One of the groups must allow all traffic from itself.
  ZoneNames:
    Type: String
    Default: ""
    AllowedPattern: "([\\w-]+(,[\\w-]+)+)?"
    Description: Two to six zones for the stack's VPC, with commas between them. Unset, the region's.
  NotificationEmail:
    Type: String
    Default: ""
    Description: Receives alarms, and a message when a run ends, stalls or falls back to on-demand.
  IsolateRuns:
    Type: String
    Default: "true"
    AllowedValues: ["false", "true"]
    Description: A job can reach only its own run's files, and the sources and inputs that it names.
  KeepDeletedDays:
    Type: Number
    Default: 0
    MinValue: 0
    Description: How long a deleted run can be restored. Pruned checkpoints are stored as long.
  PermissionsBoundaryArn:
    Type: String
    Default: ""
    AllowedPattern: (arn:[\w-]+:iam::\w+:policy/.+)?
    Description: A managed policy that bounds every role of the stack.
  TrainerPolicyArns:
    Type: CommaDelimitedList
    Default: ""
    Description: Managed policies to attach to the role that runs users' code.
  JobTags:
    Type: String
    Default: ""
    MaxLength: 1000
    AllowedPattern: ^$|^( *(?!aws:|spotrl:)\w[\w .:/+@-]{0,127}=[\w .:/+@=-]{0,256}(,|$)){1,8}$
    ConstraintDescription: must be up to 8 of KEY=VALUE with commas between them, like team=robots
    Description: Tags that every training job carries.
  AccessLogBucket:
    Type: String
    Default: ""
    Description: A bucket of yours, in this region, that takes S3's access log of the stack's bucket.
  SecretsPrefix:
    Type: String
    Default: ""
    AllowedPattern: "[\\w/+=.@-]*"
    Description: A spec's secrets must have names that start with this. Without it, none is allowed.
  InternetAccess:
    Type: String
    Default: "false"
    AllowedValues: ["false", "true"]
    Description: Adds a NAT gateway to the stack's VPC, for about $0.05 an hour even when idle.

Rules:
  InternetIsOfTheStacksNetwork:
    RuleCondition: !Equals [!Ref InternetAccess, "true"]
    Assertions:
      - AssertDescription: With SubnetIds, your own routes decide; leave InternetAccess false.
        Assert: !Equals [!Ref SubnetIds, ""]
  ScopeHasAKey:
    RuleCondition: !Equals [!Ref KmsKeyArn, ""]
    Assertions:
      - AssertDescription: KmsKeyScope needs KmsKeyArn.
        Assert: !Equals [!Ref KmsKeyScope, bucket]
  OwnNetworkIsWhole:
    Assertions:
      - AssertDescription: Give both SubnetIds and SecurityGroupIds, or neither.
        Assert: !Or
          - !And [!Equals [!Ref SubnetIds, ""], !Equals [!Ref SecurityGroupIds, ""]]
          - !And [!Not [!Equals [!Ref SubnetIds, ""]], !Not [!Equals [!Ref SecurityGroupIds, ""]]]

Conditions:
  MakeNetwork: !Equals [!Ref SubnetIds, ""]
  HasZones: !Not [!Equals [!Ref ZoneNames, ""]]
  HasKey: !Not [!Equals [!Ref KmsKeyArn, ""]]
  HasRegistries: !Not [!Equals [!Ref AllowedRegistries, ""]]
  HasInputBuckets: !Not [!Equals [!Join ["", !Ref InputBuckets], ""]]
  HasEmail: !Not [!Equals [!Ref NotificationEmail, ""]]
  KeyBeyondBucket: !And [!Condition HasKey, !Not [!Equals [!Ref KmsKeyScope, bucket]]]
  KeyOnRepository: !And [!Condition HasKey, !Equals [!Ref KmsKeyScope, all]]
  Isolate: !Equals [!Ref IsolateRuns, "true"]
  KeepDeleted: !Not [!Equals [!Ref KeepDeletedDays, "0"]]
  HasBoundary: !Not [!Equals [!Ref PermissionsBoundaryArn, ""]]
  HasTrainerPolicies: !Not [!Equals [!Join ["", !Ref TrainerPolicyArns], ""]]
  HasAccessLog: !Not [!Equals [!Ref AccessLogBucket, ""]]
  HasSecrets: !Not [!Equals [!Ref SecretsPrefix, ""]]
  MakeWayOut: !And [!Condition MakeNetwork, !Equals [!Ref InternetAccess, "true"]]

Globals:
  Function:
    CodeUri: functions
    Runtime: python3.13
    Architectures: [arm64]
    MemorySize: 512
    Timeout: 90 # deadlines.FUNCTION_TIMEOUT relies on this.
    Layers: [!Ref Layer]
    LoggingConfig:
      LogGroup: !Ref Logs
    Environment:
      Variables:
        SPOTRL_STACK: !Ref AWS::StackName
        SPOTRL_REGION: !Ref AWS::Region
        SPOTRL_BUCKET: !Ref Bucket
        SPOTRL_JOB_PREFIX: !Ref Repository
        SPOTRL_TRAINER_ROLE: !GetAtt TrainerRole.Arn
        SPOTRL_REPOSITORY: !Sub ${AWS::AccountId}.dkr.ecr.${AWS::Region}.${AWS::URLSuffix}/${Repository}
        SPOTRL_TOPIC: !Ref Topic
        SPOTRL_SUBNETS: !If [MakeNetwork, !Sub "${SubnetA},${SubnetB},${SubnetC},${SubnetD},${SubnetE},${SubnetF}", !Ref SubnetIds]
        SPOTRL_SECURITY_GROUPS: !If [MakeNetwork, !Ref SecurityGroup, !Ref SecurityGroupIds]
        SPOTRL_KMS_KEY: !Ref KmsKeyArn
        SPOTRL_VOLUME_KEY: !If [KeyBeyondBucket, !Ref KmsKeyArn, ""]
        SPOTRL_LAUNCHER_ROLE: !If [Isolate, !GetAtt LauncherRole.Arn, ""]
        SPOTRL_JOB_TAGS: !Ref JobTags
        SPOTRL_ALLOWED_SECRETS: !If [HasSecrets, !Sub "${SecretsPrefix}*", ""]
        SPOTRL_IS_CLOSED: !If [MakeWayOut, "false", !If [MakeNetwork, "true", "false"]]
        SPOTRL_KEEP_DELETED_DAYS: !Ref KeepDeletedDays
        SPOTRL_ALLOWED_INSTANCE_TYPES: !Join [",", !Ref AllowedInstanceTypes]
        SPOTRL_ALLOWED_REGISTRIES: !Ref AllowedRegistries
        SPOTRL_INPUT_BUCKETS: !Join [",", !Ref InputBuckets]
        SPOTRL_MAX_INSTANCES_PER_RUN: !Ref MaxInstancesPerRun
        SPOTRL_MAX_RUN_HOURS: !Ref MaxRunHours
        SPOTRL_MAX_CONCURRENT_RUNS: !Ref MaxConcurrentRuns

Resources:
  # The coordinator. Nothing that it writes matches these rules, so it never wakes itself.

  Layer:
    Type: AWS::Serverless::LayerVersion
    Metadata:
      BuildMethod: makefile
      BuildArchitecture: arm64
    Properties:
      LayerName: !Ref Repository
      ContentUri: layers
      CompatibleRuntimes: [python3.13]
      CompatibleArchitectures: [arm64]
      RetentionPolicy: Delete

  OnUpload:
    Type: AWS::Serverless::Function
    Metadata: {BuildMethod: makefile}
    Properties:
      Handler: spotrl_functions.on_upload.handler
      DeadLetterQueue: {Type: SQS, TargetArn: !GetAtt DeadLetters.Arn}
      Role: !GetAtt CoordinatorRole.Arn
      Events:
        Inbox:
          Type: EventBridgeRule
          Properties:
            Pattern:
              source: [aws.s3]
              detail-type: [Object Created]
              detail:
                bucket: {name: [!Ref Bucket]}
                object:
                  key: [prefix: jobs/, prefix: requests/]

  OnNodeFile:
    Type: AWS::Serverless::Function
    Metadata: {BuildMethod: makefile}
    Properties:
      Handler: spotrl_functions.on_node_file.handler
      DeadLetterQueue: {Type: SQS, TargetArn: !GetAtt DeadLetters.Arn}
      Role: !GetAtt CoordinatorRole.Arn
      Events:
        NodeFile:
          Type: EventBridgeRule
          Properties:
            Pattern:
              source: [aws.s3]
              detail-type: [Object Created]
              detail:
                bucket: {name: [!Ref Bucket]}
                object:
                  key:
                    - suffix: /ip.json
                    - suffix: /ready.json
                    - suffix: /checkpoint.json
                    - suffix: /termination.json

  OnJobChange:
    Type: AWS::Serverless::Function
    Metadata: {BuildMethod: makefile}
    Properties:
      Handler: spotrl_functions.on_job_change.handler
      DeadLetterQueue: {Type: SQS, TargetArn: !GetAtt DeadLetters.Arn}
      Role: !GetAtt CoordinatorRole.Arn
      Events:
        JobChange:
          Type: EventBridgeRule
          Properties:
            Pattern:
              source: [aws.sagemaker]
              detail-type: [SageMaker Training Job State Change]
              detail:
                TrainingJobName: [prefix: !Sub "${Repository}-"]

  Sweep:
    Type: AWS::Serverless::Function
    Metadata: {BuildMethod: makefile}
    Properties:
      Handler: spotrl_functions.sweep.handler
      Role: !GetAtt CoordinatorRole.Arn
      EventInvokeConfig: # The next sweep is the retry.
        MaximumRetryAttempts: 0
        MaximumEventAgeInSeconds: 60
      Events:
        EveryMinute:
          Type: Schedule
          Properties:
            Schedule: rate(1 minute)

  # Published models. The function has no trigger and no URL: only IAM can invoke it.

  Predict:
    Type: AWS::Serverless::Function
    IgnoreGlobals: "*"
    Metadata: {BuildMethod: makefile}
    Properties:
      CodeUri: layers
      Handler: spotrl_serving.handler.handler
      Runtime: python3.13
      Architectures: [x86_64] # On arm64, onnxruntime fails to read Lambda's /sys.
      MemorySize: 1769 # One whole core.
      Timeout: 30
      Role: !GetAtt PredictRole.Arn
      LoggingConfig:
        LogGroup: !Ref PredictLogs
      Environment:
        Variables:
          SPOTRL_BUCKET: !Ref Bucket

  PredictLogs:
    Type: AWS::Logs::LogGroup
    Properties:
      RetentionInDays: 30
      KmsKeyId: !If [KeyBeyondBucket, !Ref KmsKeyArn, !Ref AWS::NoValue]

  PredictRole:
    Type: AWS::IAM::Role
    Properties:
      PermissionsBoundary: !If [HasBoundary, !Ref PermissionsBoundaryArn, !Ref AWS::NoValue]
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Principal: {Service: lambda.amazonaws.com}
            Action: sts:AssumeRole
      Policies:
        - PolicyName: predict
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: s3:GetObject
                Resource: !Sub ${Bucket.Arn}/published/*
              - Effect: Allow
                Action: [logs:CreateLogStream, logs:PutLogEvents]
                Resource: !GetAtt PredictLogs.Arn
              - !If
                - HasKey
                - Effect: Allow
                  Action: kms:Decrypt
                  Resource: !Ref KmsKeyArn
                - !Ref AWS::NoValue

  CallerPolicy:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      Description: Attach to a program that asks this stack's published models for decisions.
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: lambda:InvokeFunction
            Resource: !GetAtt Predict.Arn

  # Images. Nothing is built until `spotrl image push` asks, and it brings the commands.

  Builder:
    Type: AWS::CodeBuild::Project
    Properties:
      Name: !Ref Repository
      ServiceRole: !GetAtt BuilderRole.Arn
      Source: {Type: S3, Location: !Sub "${Bucket}/builds/none.zip"}
      Artifacts: {Type: NO_ARTIFACTS}
      Environment:
        Type: LINUX_CONTAINER
        ComputeType: BUILD_GENERAL1_MEDIUM
        Image: aws/codebuild/standard:7.0
        PrivilegedMode: true # For Docker.
      TimeoutInMinutes: 60
      LogsConfig:
        CloudWatchLogs: {Status: ENABLED, GroupName: !Ref BuilderLogs}

  BuilderLogs:
    Type: AWS::Logs::LogGroup
    Properties:
      RetentionInDays: 30
      KmsKeyId: !If [KeyBeyondBucket, !Ref KmsKeyArn, !Ref AWS::NoValue]

  BuilderRole:
    Type: AWS::IAM::Role
    Properties:
      PermissionsBoundary: !If [HasBoundary, !Ref PermissionsBoundaryArn, !Ref AWS::NoValue]
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Principal: {Service: codebuild.amazonaws.com}
            Action: sts:AssumeRole
      Policies:
        - PolicyName: build
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: [s3:GetObject, s3:GetObjectVersion]
                Resource: !Sub ${Bucket.Arn}/builds/*
              - Effect: Allow
                Action: ecr:GetAuthorizationToken
                Resource: "*"
              - Effect: Allow
                Action:
                  - ecr:BatchCheckLayerAvailability
                  - ecr:BatchGetImage
                  - ecr:CompleteLayerUpload
                  - ecr:GetDownloadUrlForLayer
                  - ecr:InitiateLayerUpload
                  - ecr:PutImage
                  - ecr:UploadLayerPart
                Resource: !GetAtt Repository.Arn
              - Effect: Allow
                Action: [logs:CreateLogStream, logs:PutLogEvents]
                Resource: !GetAtt BuilderLogs.Arn
              - !If
                - HasKey
                - Effect: Allow
                  Action: kms:Decrypt
                  Resource: !Ref KmsKeyArn
                - !Ref AWS::NoValue

  # Storage

  Bucket:
    Type: AWS::S3::Bucket
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties:
      NotificationConfiguration:
        EventBridgeConfiguration: {EventBridgeEnabled: true}
      PublicAccessBlockConfiguration:
        BlockPublicAcls: true
        BlockPublicPolicy: true
        IgnorePublicAcls: true
        RestrictPublicBuckets: true
      OwnershipControls:
        Rules: [ObjectOwnership: BucketOwnerEnforced]
      BucketEncryption:
        ServerSideEncryptionConfiguration:
          - BucketKeyEnabled: true
            ServerSideEncryptionByDefault: !If
              - HasKey
              - {SSEAlgorithm: "aws:kms", KMSMasterKeyID: !Ref KmsKeyArn}
              - {SSEAlgorithm: AES256}
      VersioningConfiguration: !If [KeepDeleted, {Status: Enabled}, !Ref AWS::NoValue]
      LoggingConfiguration: !If
        - HasAccessLog
        - {DestinationBucketName: !Ref AccessLogBucket, LogFilePrefix: !Sub "${AWS::StackName}/"}
        - !Ref AWS::NoValue
      LifecycleConfiguration:
        Rules:
          - Id: abandoned-uploads
            Status: Enabled
            AbortIncompleteMultipartUpload: {DaysAfterInitiation: 1}
          - Id: old-receipts
            Status: Enabled
            Prefix: receipts/
            ExpirationInDays: 30
          - Id: old-builds
            Status: Enabled
            Prefix: builds/
            ExpirationInDays: 1
          - Id: old-senders
            Status: Enabled
            Prefix: senders/
            ExpirationInDays: 2
          - Id: deleted-files # Stays when KeepDeletedDays goes back to 0, to clear what was kept.
            Status: Enabled
            NoncurrentVersionExpiration: {NoncurrentDays: !If [KeepDeleted, !Ref KeepDeletedDays, 1]}
            ExpiredObjectDeleteMarker: true

  BucketPolicy:
    Type: AWS::S3::BucketPolicy
    Properties:
      Bucket: !Ref Bucket
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Sid: TlsOnly
            Effect: Deny
            Principal: "*"
            Action: s3:*
            Resource: [!GetAtt Bucket.Arn, !Sub "${Bucket.Arn}/*"]
            Condition:
              Bool: {aws:SecureTransport: "false"}

  Repository:
    Type: AWS::ECR::Repository
    Properties:
      # Unique to this stack and in lower case, so it also prefixes the names of its jobs.
      RepositoryName: !Sub
        - spotrl-${Id}
        - Id: !Select [0, !Split ["-", !Select [2, !Split [/, !Ref AWS::StackId]]]]
      EmptyOnDelete: true
      ImageScanningConfiguration: {ScanOnPush: true}
      EncryptionConfiguration: !If
        - KeyOnRepository
        - {EncryptionType: KMS, KmsKey: !Ref KmsKeyArn}
        - !Ref AWS::NoValue

  # Who may do what

  CoordinatorRole:
    Type: AWS::IAM::Role
    Properties:
      PermissionsBoundary: !If [HasBoundary, !Ref PermissionsBoundaryArn, !Ref AWS::NoValue]
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Principal: {Service: lambda.amazonaws.com}
            Action: sts:AssumeRole
      Policies:
        - PolicyName: coordinate
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: s3:ListBucket
                Resource: !GetAtt Bucket.Arn
              - Effect: Allow
                Action: [s3:GetObject, s3:PutObject, s3:AbortMultipartUpload, s3:DeleteObject]
                Resource: !Sub ${Bucket.Arn}/*
              - !If
                - KeepDeleted
                - Effect: Allow
                  Action: [s3:ListBucketVersions, s3:GetObjectVersion, s3:DeleteObjectVersion]
                  Resource: [!GetAtt Bucket.Arn, !Sub "${Bucket.Arn}/*"]
                - !Ref AWS::NoValue
              - Effect: Deny
                Action: [s3:GetObject, s3:GetObjectVersion]
                Resource: !Sub ${Bucket.Arn}/runs/*/nodes/*/token
              - Effect: Deny
                Action: [s3:DeleteObject, s3:DeleteObjectVersion]
                Resource: !Sub ${Bucket.Arn}/audit/*
              - Effect: Allow
                Action: sagemaker:CreateTrainingJob
                Resource: !Sub arn:${AWS::Partition}:sagemaker:${AWS::Region}:${AWS::AccountId}:training-job/${Repository}-*
                Condition:
                  ForAllValues:StringLike: {sagemaker:InstanceTypes: !Ref AllowedInstanceTypes}
              - Effect: Allow
                Action: [sagemaker:AddTags, sagemaker:DescribeTrainingJob, sagemaker:StopTrainingJob]
                Resource: !Sub arn:${AWS::Partition}:sagemaker:${AWS::Region}:${AWS::AccountId}:training-job/${Repository}-*
              - Effect: Allow
                Action: iam:PassRole
                Resource: !GetAtt TrainerRole.Arn
                Condition:
                  StringEquals: {iam:PassedToService: sagemaker.amazonaws.com}
              - Effect: Allow
                Action: [ecr:BatchGetImage, ecr:DescribeImages, ecr:GetDownloadUrlForLayer]
                Resource: !If
                  - HasRegistries
                  - !Sub arn:${AWS::Partition}:ecr:${AWS::Region}:*:repository/*
                  - !GetAtt Repository.Arn
              - Effect: Allow # To tell a machine's zone from its address.
                Action: ec2:DescribeSubnets
                Resource: "*"
              - Effect: Allow
                Action: sns:Publish
                Resource: !Ref Topic
              - Effect: Allow
                Action: sqs:SendMessage
                Resource: !GetAtt DeadLetters.Arn
              - Effect: Allow
                Action: [logs:CreateLogStream, logs:PutLogEvents]
                Resource: !GetAtt Logs.Arn
              - !If
                - HasKey
                - Effect: Allow
                  Action: [kms:Decrypt, kms:DescribeKey, kms:GenerateDataKey]
                  Resource: !Ref KmsKeyArn
                - !Ref AWS::NoValue
              - !If
                - HasSecrets
                - Effect: Allow # Whether one exists, and never its value.
                  Action: secretsmanager:DescribeSecret
                  Resource: !Sub arn:${AWS::Partition}:secretsmanager:${AWS::Region}:${AWS::AccountId}:secret:${SecretsPrefix}*
                - !Ref AWS::NoValue

  LauncherRole: # SageMaker passes the tags of this role's session on to the job's.
    Type: AWS::IAM::Role
    Condition: Isolate
    Properties:
      PermissionsBoundary: !If [HasBoundary, !Ref PermissionsBoundaryArn, !Ref AWS::NoValue]
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Principal: {AWS: !GetAtt CoordinatorRole.Arn}
            Action: [sts:AssumeRole, sts:TagSession]
      Policies:
        - PolicyName: launch
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: sagemaker:AddTags
                Resource: !Sub arn:${AWS::Partition}:sagemaker:${AWS::Region}:${AWS::AccountId}:training-job/${Repository}-*
              - Effect: Allow
                Action: sagemaker:CreateTrainingJob
                Resource: !Sub arn:${AWS::Partition}:sagemaker:${AWS::Region}:${AWS::AccountId}:training-job/${Repository}-*
                Condition:
                  ForAllValues:StringLike: {sagemaker:InstanceTypes: !Ref AllowedInstanceTypes}
              - Effect: Allow
                Action: iam:PassRole
                Resource: !GetAtt TrainerRole.Arn
                Condition:
                  StringEquals: {iam:PassedToService: sagemaker.amazonaws.com}
              - !If
                - HasKey
                - Effect: Allow
                  Action: [kms:Decrypt, kms:DescribeKey, kms:GenerateDataKey]
                  Resource: !Ref KmsKeyArn
                - !Ref AWS::NoValue

  MayLaunch: # Apart from its role, since the two roles name each other.
    Type: AWS::IAM::Policy
    Condition: Isolate
    Properties:
      PolicyName: become-launcher
      Roles: [!Ref CoordinatorRole]
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: [sts:AssumeRole, sts:TagSession]
            Resource: !GetAtt LauncherRole.Arn

  TrainerRole: # Runs users' code: it cannot delete, or write a spec, a request or a record.
    Type: AWS::IAM::Role
    Properties:
      PermissionsBoundary: !If [HasBoundary, !Ref PermissionsBoundaryArn, !Ref AWS::NoValue]
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Principal: {Service: sagemaker.amazonaws.com}
            Action: [sts:AssumeRole, sts:TagSession]
      ManagedPolicyArns: !If [HasTrainerPolicies, !Ref TrainerPolicyArns, !Ref AWS::NoValue]
      Policies:
        - PolicyName: train
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: [s3:ListBucket, s3:GetBucketLocation]
                Resource: !GetAtt Bucket.Arn
              - Effect: Allow
                Action: s3:GetObject
                Resource: !If
                  - Isolate
                  - - !Sub ${Bucket.Arn}/runs/${!aws:PrincipalTag/spotrl-run}/*
                    # Each tag is BUCKET/PREFIX. No bucket's name starts with the default.
                    - !Sub arn:${AWS::Partition}:s3:::${!aws:PrincipalTag/spotrl-1, '-'}*
                    - !Sub arn:${AWS::Partition}:s3:::${!aws:PrincipalTag/spotrl-2, '-'}*
                    - !Sub arn:${AWS::Partition}:s3:::${!aws:PrincipalTag/spotrl-3, '-'}*
                    - !Sub arn:${AWS::Partition}:s3:::${!aws:PrincipalTag/spotrl-4, '-'}*
                    - !Sub arn:${AWS::Partition}:s3:::${!aws:PrincipalTag/spotrl-5, '-'}*
                    - !Sub arn:${AWS::Partition}:s3:::${!aws:PrincipalTag/spotrl-6, '-'}*
                    - !Sub arn:${AWS::Partition}:s3:::${!aws:PrincipalTag/spotrl-7, '-'}*
                    - !Sub arn:${AWS::Partition}:s3:::${!aws:PrincipalTag/spotrl-8, '-'}*
                    - !Sub arn:${AWS::Partition}:s3:::${!aws:PrincipalTag/spotrl-9, '-'}*
                    - !Sub arn:${AWS::Partition}:s3:::${!aws:PrincipalTag/spotrl-10, '-'}*
                  - - !Sub ${Bucket.Arn}/inputs/*
                    - !Sub ${Bucket.Arn}/runs/*
                    - !Sub ${Bucket.Arn}/sources/*
              - !If
                - HasInputBuckets
                - Effect: Allow
                  Action: !If [Isolate, [s3:ListBucket], [s3:ListBucket, s3:GetObject]]
                  Resource: !Split # Each bucket and its objects, since a template has no loops.
                    - ","
                    - !Sub
                      - arn:${AWS::Partition}:s3:::${Buckets},arn:${AWS::Partition}:s3:::${Objects}/*
                      - Buckets: !Join [",arn:*:s3:::", !Ref InputBuckets]
                        Objects: !Join ["/*,arn:*:s3:::", !Ref InputBuckets]
                - !Ref AWS::NoValue
              - Effect: Allow
                Action: [s3:PutObject, s3:AbortMultipartUpload]
                Resource: !Split
                  - " "
                  - !Sub
                    - ${Run}/nodes/* ${Run}/checkpoints/* ${Run}/files/* ${Run}/replay/*
                      ${Run}/metrics/* ${Run}/model/* ${Run}/output/* ${Run}/tensorboard/*
                      ${Run}/videos/* ${Run}/sagemaker/*
                    - Run: !If
                        - Isolate
                        - !Sub ${Bucket.Arn}/runs/${!aws:PrincipalTag/spotrl-run}
                        - !Sub ${Bucket.Arn}/runs/*
              - Effect: Allow
                Action: [ecr:BatchCheckLayerAvailability, ecr:BatchGetImage, ecr:GetDownloadUrlForLayer]
                Resource: !If
                  - HasRegistries
                  - !Sub arn:${AWS::Partition}:ecr:${AWS::Region}:*:repository/*
                  - !GetAtt Repository.Arn
              - Effect: Allow
                Action: [logs:CreateLogGroup, logs:CreateLogStream, logs:DescribeLogStreams, logs:PutLogEvents]
                Resource: !Sub arn:${AWS::Partition}:logs:${AWS::Region}:${AWS::AccountId}:log-group:/aws/sagemaker/TrainingJobs:*
              - Effect: Allow # SageMaker needs these to attach a job to the VPC.
                Action:
                  - cloudwatch:PutMetricData
                  - ecr:GetAuthorizationToken
                  - ec2:CreateNetworkInterface
                  - ec2:CreateNetworkInterfacePermission
                  - ec2:DeleteNetworkInterface
                  - ec2:DeleteNetworkInterfacePermission
                  - ec2:DescribeDhcpOptions
                  - ec2:DescribeNetworkInterfaces
                  - ec2:DescribeSecurityGroups
                  - ec2:DescribeSubnets
                  - ec2:DescribeVpcs
                Resource: "*"
              - !If
                - HasKey
                - Effect: Allow
                  Action: [kms:Decrypt, kms:DescribeKey, kms:Encrypt, kms:GenerateDataKey]
                  Resource: !Ref KmsKeyArn
                - !Ref AWS::NoValue
              - !If
                - KeyBeyondBucket
                - Effect: Allow # SageMaker attaches the volume with this.
                  Action: kms:CreateGrant
                  Resource: !Ref KmsKeyArn
                  Condition:
                    Bool: {kms:GrantIsForAWSResource: "true"}
                - !Ref AWS::NoValue
              - !If
                - HasSecrets
                - Effect: Allow
                  Action: secretsmanager:GetSecretValue
                  Resource: !Sub arn:${AWS::Partition}:secretsmanager:${AWS::Region}:${AWS::AccountId}:secret:${SecretsPrefix}*
                - !Ref AWS::NoValue

  SubmitterPolicy:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      Description: Attach to a person who submits and steers this stack's runs.
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: cloudformation:DescribeStacks
            Resource: !Ref AWS::StackId
          - Effect: Allow
            Action: s3:ListBucket
            Resource: !GetAtt Bucket.Arn
          - Effect: Allow
            Action: s3:GetObject
            Resource: !Sub ${Bucket.Arn}/*
          - Effect: Deny
            Action: s3:GetObject
            Resource: !Sub ${Bucket.Arn}/runs/*/nodes/*/token
          - Effect: Allow
            Action: [s3:PutObject, s3:AbortMultipartUpload]
            Resource:
              - !Sub ${Bucket.Arn}/inputs/*
              - !Sub ${Bucket.Arn}/jobs/*
              - !Sub ${Bucket.Arn}/requests/*
              - !Sub ${Bucket.Arn}/sources/*
          - Effect: Deny
            Action: s3:PutObject
            Resource: !Sub ${Bucket.Arn}/sources/frozen/*
          - Effect: Allow
            Action: ecr:DescribeImages
            Resource: !If
              - HasRegistries
              - !Sub arn:${AWS::Partition}:ecr:${AWS::Region}:*:repository/*
              - !GetAtt Repository.Arn
          - Effect: Allow # Names alone. All of an account's training jobs share this group.
            Action: logs:DescribeLogStreams
            Resource: !Sub arn:${AWS::Partition}:logs:${AWS::Region}:${AWS::AccountId}:log-group:/aws/sagemaker/TrainingJobs:*
          - Effect: Allow
            Action: logs:GetLogEvents
            Resource: !Sub arn:${AWS::Partition}:logs:${AWS::Region}:${AWS::AccountId}:log-group:/aws/sagemaker/TrainingJobs:log-stream:${Repository}-*
          - Effect: Allow
            Action: lambda:InvokeFunction
            Resource: !GetAtt Predict.Arn
          - Effect: Allow # For prices, and for `spotrl doctor`.
            Action:
              - ec2:DescribeRouteTables
              - ec2:DescribeSecurityGroups
              - ec2:DescribeSubnets
              - ec2:DescribeVpcEndpoints
              - pricing:GetProducts
              - servicequotas:ListAWSDefaultServiceQuotas
              - servicequotas:ListServiceQuotas
            Resource: "*"
          - !If
            - HasKey
            - Effect: Allow
              Action: [kms:Decrypt, kms:GenerateDataKey]
              Resource: !Ref KmsKeyArn
            - !Ref AWS::NoValue

  # The network. What jobs attach to depends on the trainer's role, so that the role is deleted
  # last: SageMaker needs it to remove the network interfaces that jobs leave.

  Vpc:
    Type: AWS::EC2::VPC
    Condition: MakeNetwork
    Properties:
      CidrBlock: 10.77.0.0/16
      EnableDnsHostnames: true
      EnableDnsSupport: true

  SubnetA:
    Type: AWS::EC2::Subnet
    Condition: MakeNetwork
    DependsOn: TrainerRole
    Properties:
      VpcId: !Ref Vpc
      CidrBlock: 10.77.0.0/18
      AvailabilityZone: !If [HasZones, !Select [0, !Split [",", !Sub "${ZoneNames},"]], !Select [0, !GetAZs ""]]

  SubnetB:
    Type: AWS::EC2::Subnet
    Condition: MakeNetwork
    DependsOn: TrainerRole
    Properties:
      VpcId: !Ref Vpc
      CidrBlock: 10.77.64.0/18
      AvailabilityZone: !If [HasZones, !Select [1, !Split [",", !Sub "${ZoneNames},"]], !Select [1, !GetAZs ""]]

  SubnetC: # Every zone has spot machines of its own. With fewer than six, zones repeat.
    Type: AWS::EC2::Subnet
    Condition: MakeNetwork
    DependsOn: TrainerRole
    Properties:
      VpcId: !Ref Vpc
      CidrBlock: 10.77.128.0/19
      AvailabilityZone: !Select [2, !Split [",", !Sub ["${Zones},${Zones},${Zones}", Zones: !If [HasZones, !Ref ZoneNames, !Join [",", !GetAZs ""]]]]]

  SubnetD:
    Type: AWS::EC2::Subnet
    Condition: MakeNetwork
    DependsOn: TrainerRole
    Properties:
      VpcId: !Ref Vpc
      CidrBlock: 10.77.160.0/19
      AvailabilityZone: !Select [3, !Split [",", !Sub ["${Zones},${Zones},${Zones}", Zones: !If [HasZones, !Ref ZoneNames, !Join [",", !GetAZs ""]]]]]

  SubnetE:
    Type: AWS::EC2::Subnet
    Condition: MakeNetwork
    DependsOn: TrainerRole
    Properties:
      VpcId: !Ref Vpc
      CidrBlock: 10.77.192.0/19
      AvailabilityZone: !Select [4, !Split [",", !Sub ["${Zones},${Zones},${Zones}", Zones: !If [HasZones, !Ref ZoneNames, !Join [",", !GetAZs ""]]]]]

  SubnetF:
    Type: AWS::EC2::Subnet
    Condition: MakeNetwork
    DependsOn: TrainerRole
    Properties:
      VpcId: !Ref Vpc
      CidrBlock: 10.77.224.0/20
      AvailabilityZone: !Select [5, !Split [",", !Sub ["${Zones},${Zones},${Zones}", Zones: !If [HasZones, !Ref ZoneNames, !Join [",", !GetAZs ""]]]]]

  Routes:
    Type: AWS::EC2::RouteTable
    Condition: MakeNetwork
    Properties:
      VpcId: !Ref Vpc

  RoutesOfA:
    Type: AWS::EC2::SubnetRouteTableAssociation
    Condition: MakeNetwork
    Properties: {RouteTableId: !Ref Routes, SubnetId: !Ref SubnetA}

  RoutesOfB:
    Type: AWS::EC2::SubnetRouteTableAssociation
    Condition: MakeNetwork
    Properties: {RouteTableId: !Ref Routes, SubnetId: !Ref SubnetB}

  RoutesOfC:
    Type: AWS::EC2::SubnetRouteTableAssociation
    Condition: MakeNetwork
    Properties: {RouteTableId: !Ref Routes, SubnetId: !Ref SubnetC}

  RoutesOfD:
    Type: AWS::EC2::SubnetRouteTableAssociation
    Condition: MakeNetwork
    Properties: {RouteTableId: !Ref Routes, SubnetId: !Ref SubnetD}

  RoutesOfE:
    Type: AWS::EC2::SubnetRouteTableAssociation
    Condition: MakeNetwork
    Properties: {RouteTableId: !Ref Routes, SubnetId: !Ref SubnetE}

  RoutesOfF:
    Type: AWS::EC2::SubnetRouteTableAssociation
    Condition: MakeNetwork
    Properties: {RouteTableId: !Ref Routes, SubnetId: !Ref SubnetF}

  S3Endpoint:
    Type: AWS::EC2::VPCEndpoint
    Condition: MakeNetwork
    Properties:
      VpcId: !Ref Vpc
      VpcEndpointType: Gateway
      ServiceName: !Sub com.amazonaws.${AWS::Region}.s3
      RouteTableIds: [!Ref Routes]
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Principal: "*"
            Action: [s3:ListBucket, s3:GetBucketLocation, s3:GetObject, s3:PutObject, s3:AbortMultipartUpload]
            Resource: [!GetAtt Bucket.Arn, !Sub "${Bucket.Arn}/*"]
          - Effect: Allow # ECR serves images' layers from here.
            Principal: "*"
            Action: s3:GetObject
            Resource: !Sub arn:${AWS::Partition}:s3:::prod-${AWS::Region}-starport-layer-bucket/*
          - !If
            - HasInputBuckets
            - Effect: Allow
              Principal: "*"
              Action: [s3:ListBucket, s3:GetObject]
              Resource: !Split
                - ","
                - !Sub
                  - arn:${AWS::Partition}:s3:::${Buckets},arn:${AWS::Partition}:s3:::${Objects}/*
                  - Buckets: !Join [",arn:*:s3:::", !Ref InputBuckets]
                    Objects: !Join ["/*,arn:*:s3:::", !Ref InputBuckets]
            - !Ref AWS::NoValue
          - !If # All of the region's S3 traffic comes this way, and is part of the internet.
            - MakeWayOut
            - {Effect: Allow, Principal: "*", Action: "s3:*", Resource: "*"}
            - !Ref AWS::NoValue

  SecurityGroup:
    Type: AWS::EC2::SecurityGroup
    Condition: MakeNetwork
    DependsOn: TrainerRole
    Properties:
      VpcId: !Ref Vpc
      GroupDescription: spotrl nodes, open only to each other

  NodeToNode: # Several of Ray's ports are chosen at random.
    Type: AWS::EC2::SecurityGroupIngress
    Condition: MakeNetwork
    Properties:
      GroupId: !Ref SecurityGroup
      SourceSecurityGroupId: !Ref SecurityGroup
      IpProtocol: "-1"

  # With InternetAccess: a way out, and none in. Nothing else is billed by the hour.

  InternetGateway:
    Type: AWS::EC2::InternetGateway
    Condition: MakeWayOut

  GatewayOfVpc:
    Type: AWS::EC2::VPCGatewayAttachment
    Condition: MakeWayOut
    Properties: {VpcId: !Ref Vpc, InternetGatewayId: !Ref InternetGateway}

  PublicSubnet:
    Type: AWS::EC2::Subnet
    Condition: MakeWayOut
    Properties:
      VpcId: !Ref Vpc
      CidrBlock: 10.77.240.0/28
      AvailabilityZone: !If [HasZones, !Select [0, !Split [",", !Sub "${ZoneNames},"]], !Select [0, !GetAZs ""]]

  PublicRoutes:
    Type: AWS::EC2::RouteTable
    Condition: MakeWayOut
    Properties: {VpcId: !Ref Vpc}

  RoutesOfPublic:
    Type: AWS::EC2::SubnetRouteTableAssociation
    Condition: MakeWayOut
    Properties: {RouteTableId: !Ref PublicRoutes, SubnetId: !Ref PublicSubnet}

  RouteToInternet:
    Type: AWS::EC2::Route
    Condition: MakeWayOut
    DependsOn: GatewayOfVpc
    Properties: {RouteTableId: !Ref PublicRoutes, DestinationCidrBlock: 0.0.0.0/0, GatewayId: !Ref InternetGateway}

  NatAddress:
    Type: AWS::EC2::EIP
    Condition: MakeWayOut
    DependsOn: GatewayOfVpc
    Properties: {Domain: vpc}

  Nat:
    Type: AWS::EC2::NatGateway
    Condition: MakeWayOut
    Properties: {SubnetId: !Ref PublicSubnet, AllocationId: !GetAtt NatAddress.AllocationId}

  RouteToNat:
    Type: AWS::EC2::Route
    Condition: MakeWayOut
    Properties: {RouteTableId: !Ref Routes, DestinationCidrBlock: 0.0.0.0/0, NatGatewayId: !Ref Nat}

  # Knowing when something is wrong

  Logs:
    Type: AWS::Logs::LogGroup
    Properties:
      RetentionInDays: 30
      KmsKeyId: !If [KeyBeyondBucket, !Ref KmsKeyArn, !Ref AWS::NoValue]

  DeadLetters:
    Type: AWS::SQS::Queue
    Properties:
      MessageRetentionPeriod: 1209600
      SqsManagedSseEnabled: true

  Topic:
    Type: AWS::SNS::Topic
    Properties:
      KmsMasterKeyId: !If [KeyBeyondBucket, !Ref KmsKeyArn, !Ref AWS::NoValue]

  Email:
    Type: AWS::SNS::Subscription
    Condition: HasEmail
    Properties: {TopicArn: !Ref Topic, Protocol: email, Endpoint: !Ref NotificationEmail}

  DeadLetterAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: A spotrl function gave up on an event. Its log says why. Purge the queue to reset this.
      Namespace: AWS/SQS
      MetricName: ApproximateNumberOfMessagesVisible
      Dimensions: [{Name: QueueName, Value: !GetAtt DeadLetters.QueueName}]
      Statistic: Maximum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: [!Ref Topic]

  SweepFailingAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: The spotrl sweep keeps failing, so lost jobs may not be stopped or replaced.
      Namespace: AWS/Lambda
      MetricName: Errors
      Dimensions: [{Name: FunctionName, Value: !Ref Sweep}]
      Statistic: Sum
      Period: 600
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 4
      TreatMissingData: notBreaching
      AlarmActions: [!Ref Topic]

  SweepSilentAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: The spotrl sweep is not running, so no deadline or limit is enforced.
      Namespace: AWS/Lambda
      MetricName: Invocations
      Dimensions: [{Name: FunctionName, Value: !Ref Sweep}]
      Statistic: Sum
      Period: 900
      EvaluationPeriods: 1
      ComparisonOperator: LessThanThreshold
      Threshold: 1
      TreatMissingData: breaching
      AlarmActions: [!Ref Topic]

Outputs:
  Version:
    Value: 0.2.0
  Bucket:
    Value: !Ref Bucket
  Repository:
    Value: !Sub ${AWS::AccountId}.dkr.ecr.${AWS::Region}.${AWS::URLSuffix}/${Repository}
  Subnets:
    Value: !If [MakeNetwork, !Sub "${SubnetA},${SubnetB},${SubnetC},${SubnetD},${SubnetE},${SubnetF}", !Ref SubnetIds]
  SecurityGroups:
    Value: !If [MakeNetwork, !Ref SecurityGroup, !Ref SecurityGroupIds]
  Topic:
    Value: !Ref Topic
  SubmitterPolicy:
    Value: !Ref SubmitterPolicy
  PredictFunction:
    Value: !Ref Predict
  CallerPolicy:
    Value: !Ref CallerPolicy
  ZoneNames: # As the parameter, this keeps an upgrade from moving subnets when a region has grown.
    Value: !If [HasZones, !Ref ZoneNames, !Join [",", !GetAZs ""]]
